"""Running one of Slurm's commands with a time limit. Jobs import this, so it is light."""

import logging
import os
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence

from nightring.errors import NO_ANSWER, Refused, SchedulerError, Unreachable
from nightring.secrets import hide, put_back, secrets_in

logger = logging.getLogger(__name__)

CALL_LIMIT_S = 75  # soperator's MessageTimeout is 60 s
_INHERITED = (
    *("SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SALLOC_", "SQUEUE_", "SINFO_", "SCANCEL_"),
    *("SCONTROL_", "SUBMITIT_", "PMIX_", "PMI_", "NCCL_TESTS_MIN_BW"),
)
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


def clean_env() -> dict[str, str]:
    """The environment less what an enclosing job, or the user's defaults, would impose."""
    return {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith(_INHERITED)}


def failure(command: str, said: str) -> SchedulerError:
    """Whether a command that failed with these words met silence or a refusal."""
    kind = Unreachable if NO_ANSWER.search(said) else Refused
    return kind(said.splitlines()[-1] if said else f"{command} failed without a word")


def run(
    argv: Sequence[str],
    limit_s: float = CALL_LIMIT_S,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
) -> "subprocess.CompletedProcess[str]":
    """How the command ended. Raises Unreachable or Refused if it did not start, or did not end.

    The secrets in `env` take the places of their marks in `argv`, and are struck out of errors.
    """
    env = dict(env or {})
    logger.debug("%s", shlex.join(argv))
    began = time.monotonic()
    try:
        done = subprocess.run(
            put_back(argv, env),
            env=clean_env() | env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=limit_s,
            start_new_session=True,  # Ctrl-C is for the coordinator alone
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        said = f"{argv[0]}: {getattr(error, 'strerror', 'no answer in time')}"
        logger.debug("  %s", said)
        raise failure(argv[0], said) from None
    done.stderr = hide(done.stderr, secrets_in(env).values())
    took = time.monotonic() - began
    logger.debug("  %s", f"status {done.returncode} after {took:.2f} s. {done.stderr}".rstrip())
    return done


def call(
    argv: Sequence[str],
    limit_s: float = CALL_LIMIT_S,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
) -> str:
    """A Slurm command's output. Raises Unreachable or Refused, with its message, if it fails."""
    done = run(argv, limit_s, env, cwd)
    if done.returncode < 0:
        raise Unreachable(f"{argv[0]} was ended by signal {-done.returncode}")
    if done.returncode:
        raise failure(argv[0], done.stderr.strip() or done.stdout.strip())
    return done.stdout
