import pytest

from nightring.analysis.diagnose.diagnosis import diagnose
from nightring.analysis.logs.parse import parse_log


@pytest.fixture
def judge(tmp_path):
    def run(*lines, **options):
        path = tmp_path / "job.log"
        path.write_text("\n".join(lines) + "\n")
        return diagnose([path], log=parse_log(path), **options)

    return run
