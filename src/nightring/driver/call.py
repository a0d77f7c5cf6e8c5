"""Run on each node for `Coordinator.schedule`: calls the user's function and stores its answer."""

import os
import pickle
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

from nightring import files
from nightring.driver import pickles
from nightring.secrets import hide, secrets_in


@dataclass(frozen=True)
class Context:
    run: str
    task: str
    attempt: int  # from 1
    node: str
    rank: int  # from 0, one for each node
    nodes: int
    rendezvous: str  # rank 0's host and a port that is free there


def context() -> Context:
    """Where the calling function is running."""
    env = os.environ
    if "NIGHTRING_STEP" not in env:
        raise RuntimeError("nightring.context() works only in a function given to schedule().")
    return Context(
        run=env["NIGHTRING_RUN"],
        task=env["NIGHTRING_TASK"],
        attempt=int(env["NIGHTRING_ATTEMPT"]),
        node=env["SLURMD_NODENAME"],
        rank=int(env["SLURM_PROCID"]),
        nodes=int(env["SLURM_NTASKS"]),
        rendezvous=env["NIGHTRING_RENDEZVOUS"],
    )


def main() -> int:
    folder, here = Path(os.environ["NIGHTRING_FOLDER"]), context()
    secrets = secrets_in(os.environ)
    shared = {
        name: secrets[name] for name in os.environ.get(pickles.NAMES, "").split() if name in secrets
    }
    try:
        with (folder.parent / "call.pkl").open("rb") as call:
            sys.path[:0] = pickle.load(call)
            function, args, kwargs = pickles.restore(pickle.load(call), shared)
        value = pickles.dumps(function(*args, **kwargs), shared)
    except BaseException as error:
        hidden = [*secrets.values(), *secrets_in(os.environ).values()]  # the function may set more
        trace = hide(traceback.format_exc(), hidden)
        print(trace, file=sys.stderr)
        try:
            raised = pickles.dumps_hidden(error, hidden)
        except Exception:
            raised = b""
        record = pickle.dumps((here.node, trace, raised))
        files.write(folder / f"error-{here.rank}.pkl", record, private=True)
        return 1
    files.write(folder / f"value-{here.rank}.pkl", value, private=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
