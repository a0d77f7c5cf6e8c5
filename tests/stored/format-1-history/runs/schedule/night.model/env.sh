export PATH=/usr/bin:/bin
export LANG=C.UTF-8
export SLURM_CONF=/tmp/nightring-fixtures/lab/slurm.conf
