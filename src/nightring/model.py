"""The nouns: what is asked for (Task), what was tried (Attempt), what came of it (Outcome), and
which piece of the cluster that is about (Part).

These are stored as JSON by field name, so a field is never renamed and a new one has a default.
No other library is used here, because every job imports this module on its nodes.
Times are seconds since the epoch; bandwidths are decimal GB/s.
"""

from dataclasses import dataclass, field
from typing import Literal

from nightring.cluster_facts import Caps, Look, Recipe

Verdict = Literal[
    "passed",
    "skipped",
    "slow",
    "regressed",
    "wrong",
    "failed",
    "hung",
    "timeout",
    "no-capacity",
    "cancelled",
    "inconclusive",  # hunts only
    "pending",
    "running",
]
RunVerdict = Literal["passed", "failed", "incomplete", "running"]
RunKind = Literal["suite", "import", "hunt", "python"]
Backend = Literal["slurm", "local"]
Runtime = Literal["enroot", "apptainer", "none"]
Limit = Literal["startup", "stall", "timeout", "silence"]  # of the watchdog; the last in hunts only

FINDINGS: frozenset[Verdict] = frozenset(
    {"slow", "regressed", "wrong", "failed", "hung", "timeout"}
)
MEASURED: frozenset[Verdict] = frozenset({"passed", "slow", "regressed"})  # figures to be trusted
TERMINAL_STATES = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY"}
    | {"NODE_FAIL", "BOOT_FAIL", "PREEMPTED"}
)
EXIT_STATUS: dict[RunVerdict, int] = {"passed": 0, "failed": 1, "incomplete": 3, "running": 3}


@dataclass(frozen=True)
class Node:
    name: str
    state: str = "idle"  # sinfo's long form in lower case, less its suffix
    usable: bool = True  # not down, drained, failing, unresponsive, or reserved for others
    gpus: int = 0
    memory_mb: int = 0
    reason: str = ""  # why it is down or drained
    lost: bool = False  # down or unresponsive
    gpu_type: str = ""  # of its GRES, where Slurm names one
    asleep: bool = False  # a cloud node that is powered down, or on its way up or down

    @property
    def is_reserved(self) -> bool:
        return self.state.startswith(("reserved", "maint"))

    @property
    def in_service(self) -> bool:
        """Slurm gives it jobs, or will once it is free."""
        return not (self.lost or self.state.startswith(("down", "drain", "fail", "inval")))

    @property
    def shown_state(self) -> str:
        return "not responding" if self.lost and self.state != "down" else self.state

    @property
    def condition(self) -> str:
        return f"{self.shown_state} ({self.reason})" if self.reason else self.shown_state


@dataclass(frozen=True)
class Cluster:
    """What a run has to work with: the site's settings, completed by looking."""

    backend: Backend
    name: str = ""
    partition: str | None = None
    nodes: tuple[Node, ...] = ()  # of the partition, less the site's `exclude`; none when local
    switches: dict[str, tuple[str, ...]] = field(default_factory=dict)  # leaf or block -> nodes
    gpus_per_node: int = 0
    runtime: Runtime = "none"
    transport: Literal["rdma", "socket"] | None = None  # None: go by the nodes' hardware
    max_time_s: float | None = None  # of a job, by the partition, the QOS and the association
    memory_bytes: int | None = None  # free for CPU ranks: per node, or in all when local
    jax_python: str | None = None  # a Python on the host that has JAX
    nccl_programs: dict[str, str] = field(default_factory=dict)  # on the host: name -> path
    slurm_version: str | None = None
    accounting: bool = True  # Slurm has a database of accounts
    local_gpus: int = 0  # of this machine, to share out among its "nodes"
    gpu_type: str = ""  # that benchmarks ask for, where there is a choice
    mpi_types: tuple[str, ...] = ()  # that srun has; none if that is not known
    caps: Caps = field(default_factory=Caps)
    look: Look = field(default_factory=Look)
    recipe: Recipe = field(default_factory=Recipe)
    look_script: str = ""  # for the run's jobs to run, if no node was free to be looked at

    @property
    def has_gres(self) -> bool:
        return any(node.gpus for node in self.nodes)

    @property
    def on_amd(self) -> bool:
        return self.gpus_per_node > 0 and self.look.gpu_vendor == "amd"

    @property
    def pool(self) -> list[Node]:
        """The nodes that a benchmark may get, once they are in service."""
        return [n for n in self.nodes if self.gpu_type in ("", n.gpu_type) and not n.asleep]


@dataclass(frozen=True)
class Container:
    runtime: Runtime
    image: str  # as the user or the defaults name it
    path: str | None = None  # the .sqsh, once the image has been imported
    identity: str | None = None  # changes whenever the content does
    mounts: tuple[str, ...] = ()  # SRC:DST or SRC:DST:ro
    name: str = ""  # under which a job has unpacked it on its nodes
    program: str = "apptainer"  # or "singularity", its older name
    for_amd: bool = False  # its GPUs


@dataclass(frozen=True)
class Launch:
    """The program that each rank runs."""

    argv: tuple[str, ...]
    tasks_per_node: int = 1
    mpi: str = "none"
    env: dict[str, str] = field(default_factory=dict)
    secrets: tuple[str, ...] = ()  # names only: their values travel in the job's environment
    container: Container | None = None
    dumps_stacks: bool = False  # prints its Python stacks on SIGUSR1
    defaults: tuple[tuple[str, str], ...] = ()  # variables that any other setting overrides
    provider_setup: str = ""  # shell lines for the job's first node
    setup: str = ""  # the site's, which follow; if they hold a secret, they travel as one
    srun_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Limits:
    timeout_s: float = 3600.0
    queue_timeout_s: float = 7200.0
    startup_timeout_s: float = 600.0
    stall_timeout_s: float = 300.0


@dataclass(frozen=True)
class Network:
    """What the site file says of the network. It wins over what the nodes show."""

    nics_per_node: int | None = None
    link_rate: float | None = None  # GB/s
    sharp: bool = False
    nvlink_domain: int = 1


@dataclass(frozen=True)
class Suspicion:
    """The evidence against one node, which is carried from night to night."""

    odds: dict[str, float]  # for each way of being bad, against being healthy
    lows: tuple[tuple[str, float], ...] = ()  # its latest low tests: the partner, and the share
    low: int = 0  # so many of its `tests`, since the evidence began
    tests: int = 0

    @property
    def total(self) -> float:
        return sum(self.odds.values())


@dataclass(frozen=True)
class Memory:
    """What earlier nights tell a hunt."""

    nights: int = 0  # so that the pairs differ from night to night
    suspicion: dict[str, Suspicion] = field(default_factory=dict)  # by node
    bad_switches: tuple[str, ...] = ()
    # For a hunt on two nodes, which has no other pair to compare with:
    usual: dict[str, float] = field(default_factory=dict)  # GB/s of a good pair, by probe
    healthy: tuple[str, ...] = ()  # nodes that have just passed, so that a partner can be blamed


@dataclass(frozen=True)
class Hunt:
    """Makes a task a hunt: its launch is run on pairs of its nodes, round after round."""

    probe: Limits  # of one test
    rounds: int = 4  # of pairs; with none, it only tests each node alone
    all_pairs: bool = False
    switches: dict[str, tuple[str, ...]] = field(default_factory=dict)
    after: str | None = None  # the task whose result started it
    set_up_like: str | None = None  # the task whose image and variables it has, if not `after`
    left_out: dict[str, str] = field(default_factory=dict)  # nodes that it should test, and why not
    survey: bool = False  # it takes those of the task's hosts that are free as it is submitted
    waits_for: str | None = None  # a busy node, to test with any healthy one of the task's hosts
    network: Network = Network()
    min_line_share: float | None = None  # None: the NICs' rate says nothing about this probe
    tests_racks: bool = False  # NVLink between nodes, where they have it
    may_shrink: bool = False  # its job is its own, so it can give back nodes that it is done with
    memory: Memory = Memory()  # of earlier nights, only in the job's own copy of the task
    batch_of: str | None = None  # the first task of a survey that goes in batches
    batches: int = 1  # of that first task: how many it may take

    def __setstate__(self, state: dict[str, object]) -> None:
        """A job that an earlier release queued has fewer fields in its pickle."""
        vars(self).update(vars(Hunt(Limits())) | state)


@dataclass(frozen=True)
class Bandwidth:
    """The one figure that stands for a test: its bus bandwidth at its largest message size."""

    collective: str | None
    size: int
    busbw: float


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reason: str = ""  # one sentence for the operator
    cause: str | None = None  # an id from the table of causes
    node: str | None = None  # only where the evidence ties the fault to one
    retry: bool = False  # another attempt can help
    watch: bool = False  # passed, but low against its history
    evidence: tuple[str, ...] = ()  # the lines that prove it
    doubts: tuple[str, ...] = ()  # about the figures that it rests on
    busbw: float | None = None  # the peak measured
    attempt: int | None = None  # of a task's result: the attempt that it rests on
    bandwidth: Bandwidth | None = None  # of several collectives, the one that fared worst
    node_is_out: bool = False  # Slurm had taken `node` out of service by the time of this verdict
    avoid: tuple[str, ...] = ()  # nodes of the job that Slurm lost, even if there are several
    advice: str = ""  # where it is more exact than that of the cause or the verdict
    device: str | None = None  # the NIC at fault, where the log names it
    floor: float | None = None  # the highest that its bandwidth was held to, apart from its history


@dataclass(frozen=True)
class Task:
    name: str  # unique in its run; the user's text, so never a path or a shell word
    slug: str  # its folder: unique too, and safe anywhere
    benchmark: str
    tool: str
    nodes: int
    collective: str | None = None
    sizes: tuple[int, ...] = ()
    steps: int | None = None
    ranks: int | None = None  # expected in the log
    gpus_per_node: int = 0
    launch: Launch | None = None  # None if imported, or settled beforehand
    limits: Limits = Limits()
    retries: int = 0
    min_busbw: float | None = None
    preset: str | None = None  # a published floor
    min_change: float = 0.02  # smaller changes against history are ignored
    needs: tuple[str, ...] = ()  # benchmarks
    tags: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # it must run on exactly these
    hunt_if_bad: bool = False
    hunt: Hunt | None = None
    settled: Outcome | None = None  # known without running: a skip, or a missing image
    source: str | None = None  # of an imported task: the log's file name
    sbatch_options: tuple[str, ...] = ()  # of its benchmark
    optional: bool = False  # a run can pass if it is skipped, even in production
    min_line_share: float | None = None  # of its NICs' rate, which an acceptance asks of it

    @property
    def kind(self) -> Literal["benchmark", "hunt", "function"]:
        if self.hunt:
            return "hunt"
        return "function" if self.tool == "python" else "benchmark"

    @property
    def follows(self) -> str | None:
        """The task whose result started this one, or the survey that it adds to."""
        return self.hunt.after if self.hunt else None

    @property
    def is_survey(self) -> bool:
        return self.hunt is not None and self.hunt.survey

    @property
    def is_on_each_node(self) -> bool:
        """It runs a one-node benchmark on all of its nodes, each by itself."""
        return self.hunt is not None and self.hunt.rounds == 0

    @property
    def waits_for(self) -> str | None:
        """The busy node that this task is to test, once it is free."""
        return self.hunt.waits_for if self.hunt else None


@dataclass(frozen=True)
class Timings:
    """Seconds. Recovery is from the end of the attempt before to this one's submission."""

    queue: float | None = None
    startup: float | None = None
    run: float | None = None
    collection: float | None = None
    recovery: float | None = None


@dataclass(frozen=True)
class Attempt:
    task: str
    number: int  # from 1
    tag: str  # the job's name, by which a restarted coordinator finds it
    submitted_at: float
    sent_at: float = 0.0  # the latest call of sbatch
    job_id: str | None = None
    nodelist: tuple[str, ...] = ()  # asked for
    preferred: bool = False  # the nodelist is a wish, dropped rather than waited for
    exclude: tuple[str, ...] = ()
    state: str | None = None  # the scheduler's last word
    waiting_for: str = ""  # its reason while the job was pending
    started_at: float | None = None
    ended_at: float | None = None
    hosts: tuple[str, ...] = ()
    stopping: Outcome | None = None  # why the coordinator is ending the job
    outcome: Outcome | None = None  # None while it is live
    timings: Timings = Timings()
    # rdma (yes or no), gpu, driver, cuda, nccl, nccl-tests, jax, kernel, slurm, image, nics (a
    # count), link_gbps, switches (leaves spanned), memlock, network, libfabric, gpudirect, mnnvl,
    # and each NCCL_* and XLA_* setting, where known.
    facts: dict[str, str] = field(default_factory=dict)
    suspended_s: float = 0.0  # roughly; it does not count against the time limit
    released_node_s: float = 0.0  # that it saved by giving nodes back before its end
    health: "Health | None" = None  # what its snapshots say

    def node_hours(self, now: float | None = None) -> float:
        end = self.ended_at or now
        if self.started_at is None or end is None:
            return 0.0
        return max(0.0, len(self.hosts) * (end - self.started_at) - self.released_node_s) / 3600


@dataclass(frozen=True)
class JobStatus:
    """What the scheduler says of a job."""

    id: str | None  # None while sbatch has yet to answer
    state: str
    reason: str = ""
    hosts: tuple[str, ...] = ()
    ran_s: float | None = field(default=None, compare=False)  # less the time it was suspended

    @property
    def over(self) -> bool:
        """Any other word, even an unknown one, means that the job is live."""
        return self.state in TERMINAL_STATES


@dataclass(frozen=True)
class Start:
    """`start.json`: written by the job as it begins."""

    at: float
    job_id: str
    hosts: tuple[str, ...]
    facts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Exit:
    """`exit.json`: written by the job as it ends. It outlives Slurm's memory of the job."""

    at: float
    status: int | None
    stopped: Limit | Literal["signal"] | None = None  # by the job's driver
    first_output_at: float | None = None
    suspect: str | None = None  # the one node that a hang's evidence points to
    evidence: tuple[str, ...] = ()  # in brief; the whole is in evidence.txt
    void: str | None = None  # a cause's id, if the test says nothing about the hardware
    released_node_s: float = 0.0
    facts: dict[str, str] = field(default_factory=dict)  # of a hunt: what its pairs' logs show


@dataclass(frozen=True)
class RunInfo:
    """`run.json`: all that is needed to resume a run or to read it years later, less secrets."""

    id: str
    kind: RunKind
    suite: str
    site: str
    started_at: float  # of an import: the date of its logs
    cluster: Cluster | None = None  # None for an import
    tasks: tuple[Task, ...] = ()
    production: bool = False
    scheduled: bool = False
    deadline_at: float | None = None
    max_parallel: int = 1
    max_node_hours: float | None = None
    ended_at: float | None = None
    cwd: str = "."
    suite_file: str | None = None
    site_file: str | None = None
    suite_settings: dict[str, object] = field(default_factory=dict)
    site_settings: dict[str, object] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    format: int = 1
    dropped: dict[str, str] = field(default_factory=dict)  # logs that were left out, and why
    allocation: str | None = None  # the caller's own Slurm job, if the run is inside it
    is_acceptance: bool = False

    @property
    def has_survey(self) -> bool:
        return any(task.is_survey for task in self.tasks) and not self.is_local

    @property
    def benchmarks(self) -> list[Task]:
        return [task for task in self.tasks if task.kind == "benchmark"]

    @property
    def hunts(self) -> list[Task]:
        return [task for task in self.tasks if task.kind == "hunt"]

    @property
    def holds_given_logs(self) -> bool:
        """It was made by `import` or `hunt --from`, and ran nothing."""
        return self.cluster is None and self.kind in ("import", "hunt")

    @property
    def is_local(self) -> bool:
        """It ran on one machine, so it says nothing about the site's cluster."""
        return self.cluster is not None and self.cluster.backend == "local"


@dataclass(frozen=True)
class Service:
    """`service.json`: what a hunt did with nodes' states in Slurm, before it wrote its report."""

    drained: tuple[str, ...] = ()
    why_not_drained: str = ""  # if it was asked to drain its culprits
    rechecked: tuple[str, ...] = ()  # drained nodes that it tested
    healthy: tuple[str, ...] = ()  # those of them that passed
    resumed: tuple[str, ...] = ()  # those of them that it returned to service


@dataclass
class Run:
    """A run as it stands. A task has its verdict once it is in `results`."""

    info: RunInfo
    attempts: dict[str, list[Attempt]] = field(default_factory=dict)
    results: dict[str, Outcome] = field(default_factory=dict)
    fleet: "FleetState | None" = None  # stored as the run closes
    service: Service = Service()

    def tried(self, task: Task) -> list[Attempt]:
        return self.attempts.get(task.name, [])

    def live(self) -> list[Attempt]:
        return [a[-1] for a in self.attempts.values() if a and a[-1].outcome is None]

    def outcome(self, task: Task) -> Outcome:
        """The task's result, or else whether it is pending or running."""
        if task.name in self.results:
            return self.results[task.name]
        last = self.standing(task)
        if last is None or last.outcome is not None:
            return Outcome("pending")
        return Outcome("running") if last.started_at else Outcome("pending", last.waiting_for)

    def standing(self, task: Task) -> Attempt | None:
        """The attempt that the task's result rests on, or else its latest."""
        tried, result = self.tried(task), self.results.get(task.name)
        if result and result.attempt:
            return tried[result.attempt - 1]
        return tried[-1] if tried else None

    def nodes_of(self, task: Task) -> int:
        """A survey takes fewer than it may, if some are busy."""
        attempt = self.standing(task)
        return len(attempt.nodelist) if task.is_survey and attempt else task.nodes

    def node_hours(self, now: float | None = None) -> float:
        return sum(a.node_hours(now) for tried in self.attempts.values() for a in tried)

    @property
    def finished(self) -> bool:
        return all(task.name in self.results for task in self.info.tasks)

    @property
    def on_cpus(self) -> bool:
        """Measured without GPUs, so the figures say nothing about them."""
        return self.info.cluster is not None and self.info.cluster.gpus_per_node == 0


@dataclass(frozen=True, slots=True)
class Part:
    """A piece of the cluster that can be tested, blamed and replaced."""

    kind: Literal["node", "switch", "fabric"]  # a fabric joins a partition's nodes of one kind
    name: str


Test = Literal[
    "collective",  # a benchmark across the network
    "one-node",  # a benchmark on one node
    "log",  # a log that named the node
    "pairs",  # the rest are a hunt's, against the part's peers or its NICs' rate
    "alone",
    "uplink",
    "islands",
    "line-rate",
    "rack",  # NVLink between nodes
    "rail",  # one NIC by itself; a slow one is blamed in its node's "pairs"
    "snapshot",  # the node was read; the rest are what was read
    "port",
    "rate",
    "pcie",
    "gpu",
    "counters",
    "renewal",  # quiet counters on a part that has been replaced, or repaired while it was drained
]
READINGS: tuple[Test, ...] = ("port", "rate", "pcie", "gpu", "counters")  # the most telling first


@dataclass(frozen=True, slots=True)
class Blame:
    """What a failed test showed."""

    text: str  # one sentence
    advice: str
    loss: float | None = None  # the share that was lacking
    islands: tuple[tuple[str, ...], ...] = ()
    led_by: str = ""  # the benchmark task whose bad result started the hunt
    led_by_busbw: float | None = None
    figures: tuple[str, ...] = ()  # for a ticket: its own beside its peers', and counters that rose
    command: tuple[str, ...] = ()  # that shows it on the node
    counters: tuple[str, ...] = ()  # that rose too much
    is_missing: bool = False  # so another device may have taken its name
    nodes: tuple[str, ...] = ()  # whose ports show a switch's fault


@dataclass(frozen=True, slots=True)
class PartResult:
    """How one part did in one test. A run stores these rows as it closes."""

    part: Part
    test: Test
    result: str  # "passed", "unclear", "suspect", or the kind of fault
    busbw: float | None  # of a "rate" or "pcie", the link's nominal GB/s; that is never shown
    task: str
    probe: str = ""  # of a hunt, such as "all_reduce at 2GiB"
    load: int = 0  # of an uplink: the tests that went through it at once
    tolerance: float = 0.0  # of a hunt: a smaller loss would not have shown
    blame: Blame | None = None
    device: str | None = None  # a NIC's name, "gpu3" or "nvlink"
    at: float = 0.0  # of a fault's row: when its run began

    @property
    def is_fault(self) -> bool:
        return self.result not in ("passed", "unclear", "suspect")

    @property
    def fault_key(self) -> str:
        """One defect is one fault: all that is wrong with one device, or with a node as a whole."""
        name = self.result if self.test == "log" else self.test
        if self.device not in (None, "nvlink"):
            name = f"device {self.device}"
        elif self.test in ("alone", "rack", *READINGS):
            name = "pairs"
        return f"{self.part.kind}|{self.part.name}|{name}"


@dataclass(frozen=True)
class NodeWarning:
    """Something that some nodes have in common. It is shown like a fault, but fails nothing."""

    kind: str
    device: str | None
    text: str  # what follows the nodes' names
    nodes: tuple[str, ...]
    since: float = 0.0


@dataclass(frozen=True)
class Health:
    """What one job's snapshots say of its nodes."""

    read: tuple[str, ...] = ()  # the nodes that gave one
    results: tuple[PartResult, ...] = ()  # the faults, and the passes that an open fault waits for
    warnings: tuple[NodeWarning, ...] = ()
    unseen: dict[str, tuple[str, ...]] = field(default_factory=dict)  # what, and on which nodes

    @property
    def faults(self) -> list[PartResult]:
        return [row for row in self.results if row.is_fault]


@dataclass(frozen=True)
class Fault:
    """Something wrong with one part. It outlasts the run that found it."""

    failed: tuple[PartResult, ...]  # the tests that it has yet to pass; the most telling is first
    since: float
    first_run: str
    last_run: str  # that found it
    news_run: str  # that opened it, or found it worse
    news_loss: float = 0.0  # the loss then, or when it was accepted
    accepted: str | None = None  # the user's reason
    in_service: bool = True
    closed_at: float | None = None
    closed_run: str | None = None
    accepted_until: float | None = None
    expired_run: str | None = None  # the first after its acceptance expired

    @property
    def blame(self) -> Blame:
        assert self.failed[0].blame
        return self.failed[0].blame

    @property
    def key(self) -> str:
        return self.failed[0].fault_key

    @property
    def part(self) -> Part:
        return self.failed[0].part

    @property
    def kind(self) -> str:
        return self.failed[0].result

    @property
    def device(self) -> str | None:
        return next((row.device for row in self.failed if row.device), None)

    @property
    def text(self) -> str:
        """With all of its evidence. A node that is slow alone too says so in one sentence."""
        rows = (row for row in self.failed if row.test != "alone" or row is self.failed[0])
        return " ".join(dict.fromkeys(row.blame.text for row in rows if row.blame))

    @property
    def loss(self) -> float | None:
        return next((row.blame.loss for row in self.failed if row.blame and row.blame.loss), None)

    @property
    def last_at(self) -> float:
        return max(self.since, *(row.at for row in self.failed))

    @property
    def fails_the_night(self) -> bool:
        return self.in_service and self.accepted is None


@dataclass(frozen=True)
class FleetState:
    """`fleet.json`: the fleet as a run left it."""

    faults: tuple[Fault, ...] = ()  # open or accepted, the worst first
    recovered: tuple[Fault, ...] = ()  # closed since the previous run of the suite
    suspects: dict[str, float] = field(default_factory=dict)  # nodes with no proof yet, and when
    tested: tuple[str, ...] = ()  # across the network, in this run
    untested: tuple[str, ...] = ()  # the rest of the partition
    warnings: tuple[NodeWarning, ...] = ()  # of each node's latest snapshot

    @property
    def open(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.accepted is None]


@dataclass(frozen=True, slots=True)
class Trial:
    """One test of a hunt, on a pair of nodes or on one node alone."""

    round: int  # from 1; 0 for a log that no hunt of ours ran
    nodes: tuple[str, ...]
    busbw: float | None  # None if it failed; a single rank gives 0
    failure: str = ""  # in a few words
    log: str | None = None  # relative to the folder of hunt.json
    low: bool = False  # it failed, or was clearly under the healthy level


@dataclass(frozen=True)
class Finding:
    """One thing that needs attention."""

    kind: Literal["node", "switch", "islands", "line-rate", "failed-pairs", "inconclusive", "tasks"]
    text: str  # one sentence
    advice: str  # commands are in backticks, and hold only names that are harmless
    tests: tuple[Trial, ...] = ()  # a hunt's measurements behind it
    part: Part | None = None  # what it is about, if a hunt blames one part
    fault: str = ""  # what is wrong with that part, such as "slow" or "dead"
    tasks: tuple[str, ...] = ()  # of the run; the one that `text` describes comes first
    verdict: str = ""  # of those tasks; or "watch", "retried", "open", "drained" or "accepted"
    new: bool = False  # the previous run did not have it
    lasting: bool = False  # an open fault that earlier runs have told of
    device: str | None = None  # of the part
    of_fault: Fault | None = None  # the open or accepted fault that it tells of
