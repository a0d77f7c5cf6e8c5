"""junit.xml: one test case for each task, for CI systems."""

import time
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nightring.analysis.review import Result, Review, reason
from nightring.analysis.view.advice import advice
from nightring.analysis.view.status import Status
from nightring.model import FINDINGS
from nightring.wording import plain


def _tag(verdict: str, may_skip: bool) -> str | None:
    """An error is a task with no answer, so that CI is green only when the run is."""
    if verdict == "passed":
        return None
    if verdict in FINDINGS:
        return "failure"
    return "skipped" if may_skip else "error"


def _case(review: Review, suite: Element, result: Result, tag: str | None) -> None:
    outcome = result.outcome
    seconds = sum(attempt.timings.run or 0 for attempt in result.attempts)
    case = SubElement(suite, "testcase", name=plain(result.task.name), time=f"{seconds:.3f}")
    case.set("classname", f"nightring.{suite.get('name')}")
    facts: dict[str, object] = {
        "verdict": outcome.verdict,
        "cause": outcome.cause,
        "node": outcome.node,
        "attempts": len(result.attempts),
    }
    if (figures := review.figures.get(result.task.name)) and (shown := figures.curve.bandwidth):
        facts |= {"largest_size_bytes": shown.size, "largest_size_busbw_GBps": shown.busbw}
    properties = SubElement(case, "properties")
    for name, value in facts.items():
        if value is not None:
            SubElement(properties, "property", name=name, value=plain(str(value)))
    if tag:
        element = SubElement(case, tag, message=plain(reason(outcome) or outcome.verdict))
        if tag != "skipped":
            element.set("type", outcome.verdict)
            element.text = "\n".join(
                map(plain, [*outcome.evidence, advice(review, result)])
            ).strip()


def _run_case(suite: Element, status: Status, tag: str) -> None:
    """For a run that did not pass although its tasks did."""
    case = SubElement(suite, "testcase", name="the run as a whole", time="0.000")
    case.set("classname", f"nightring.{suite.get('name')}")
    element = SubElement(case, tag, message=plain(status.headline), type=status.verdict)
    element.text = "\n".join(status.lines())


def junit(review: Review, status: Status) -> bytes:
    run = review.run
    tags = [_tag(result.outcome.verdict, review.may_skip(result)) for result in review.results]
    run_tag = {"failed": "failure", "incomplete": "error"}.get(review.verdict)
    extra = [run_tag] if run_tag and run_tag not in tags else []
    counts = Counter(tags + extra)
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name=plain(run.info.suite),
        hostname=plain(run.info.site),
        timestamp=time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(run.info.started_at)),
        tests=str(counts.total()),
        failures=str(counts["failure"]),
        errors=str(counts["error"]),
        skipped=str(counts["skipped"]),
    )
    for result, tag in zip(review.results, tags, strict=True):
        _case(review, suite, result, tag)
    if extra:
        _run_case(suite, status, extra[0])
    suite.set("time", f"{sum(float(case.attrib['time']) for case in suite):.3f}")
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
