"""A coverage-guided fuzzer for the log parser. Needs `pip install atheris`.

    python tests/fuzz_parse.py CORPUS_FOLDER -max_total_time=600 -timeout=20

It seeds the folder with each layout. Logs of your own that are already there count as seeds too.
"""

import gzip
import io
import json
import sys
import tempfile
from pathlib import Path


def check(data, path):
    """Any bytes give a refusal, or rows that can be written."""
    from nightring.analysis.logs.measurements import rows, write_csv
    from nightring.analysis.logs.parse import parse_log
    from nightring.errors import UserError

    path.write_bytes(data)
    try:
        log = parse_log(path)
    except UserError:
        return
    out = io.StringIO()
    count = write_csv(out, rows(log))
    assert out.getvalue().encode().count(b"\n") == count + 1
    json.dumps(list(rows(log)), allow_nan=False)
    assert all(0 <= n < 2**63 for m in log.measurements for n in (m.size_bytes, m.wrong or 0))


def main():
    import atheris

    with atheris.instrument_imports(include=["nightring"]):
        import nightring.analysis.measurements  # noqa: F401
    from printed_logs import LAYOUTS, report, run

    seeds = {layout: run(layout, wrong=(0, None, 96, 2504192)).text.encode() for layout in LAYOUTS}
    seeds["tagged"] = "".join(f"[1,0]<stdout>:{write}" for write in run().writes).encode()
    seeds["json"] = report(run().measurements).encode()
    seeds["gzip"] = gzip.compress(seeds["2.17"])
    seeds["utf-16"] = run().text.encode("utf-16")
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for name, data in seeds.items():
        (corpus / name).write_bytes(data)
    with tempfile.TemporaryDirectory() as folder:
        atheris.Setup(sys.argv, lambda data: check(data, Path(folder, "fuzzed.log")))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
