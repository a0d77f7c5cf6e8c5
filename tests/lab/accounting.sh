# Read by lab.sh: MariaDB and slurmdbd on the login node. They are in the root of modern.sh.

# Slurm uses them once it has been restarted.
accounting() {
  local db=$LAB_DIR/db password
  password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')
  install -d -o mysql "$db"
  login mariadb-install-db --no-defaults --user=mysql --datadir="$db" --skip-test-db >"$LAB_DIR/log/db.log" 2>&1
  login setsid -f mariadbd --no-defaults --user=mysql --datadir="$db" --socket="$db/sock" \
    --bind-address=127.0.0.1 --innodb-lock-wait-timeout=900 </dev/null >>"$LAB_DIR/log/db.log" 2>&1
  await login mariadb --no-defaults -S "$db/sock" -e 'select 1' >/dev/null 2>&1
  login mariadb --no-defaults -S "$db/sock" -e "create user slurm@'127.0.0.1' identified by '$password';
    grant all on slurm_acct_db.* to slurm@'127.0.0.1'"
  install -m 600 /dev/stdin "$LAB_DIR/slurmdbd.conf" <<END
DbdHost=login
SlurmUser=root
AuthInfo=socket=$LAB_DIR/run/munge.sock
PidFile=$LAB_DIR/run/slurmdbd.pid
LogFile=$LAB_DIR/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
StoragePass=$password
END
  sed -i '/^AccountingStorageType=/d' "$SLURM_CONF"
  cat >>"$SLURM_CONF" <<END
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=login
AccountingStoragePass=$LAB_DIR/run/munge.sock
AccountingStorageTRES=gres/gpu
AccountingStorageEnforce=associations,limits,qos
END
  login env LD_LIBRARY_PATH=/opt/oldmariadb slurmdbd </dev/null
  await login sacctmgr -n show cluster >/dev/null 2>&1
}
