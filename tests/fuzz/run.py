"""Runs libFuzzer on each target: first on its past findings, then from its seeds."""

import argparse
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from harness import CHECKOUT, environment  # noqa: E402
from seeds import write_seeds  # noqa: E402

BUILD = CHECKOUT / "build" / "fuzz"
FINDINGS = Path(__file__).parent / "findings"
# Quick inputs are preferred. Looking up the names of new functions takes longer than fuzzing.
OPTIONS = ["-timeout=25", "-entropic_scale_per_exec_time=1", "-print_funcs=0"]
SHORT_PASS = ["-seed=1", "-runs=2000"]
# A header may claim any size. Past this one, allocations fail, which must be a clean error too.
ASAN = "allocator_may_return_null=1:max_allocation_size_mb=128:malloc_context_size=12"
SETTINGS = {
    "BEACON_PORT": 0,
    "BEACON_ADMIN_PASSWORD": "fuzzing",
    "BEACON_FLIGHT_SQL_ALLOW_ANONYMOUS": "true",
    "BEACON_CRAWLER_ENABLE": "false",
    "BEACON_WORKER_THREADS": 1,
    "BEACON_VM_MEMORY_SIZE": 512,
    "BEACON_LOG_LEVEL": "off",
    "PHAROS_QUERY_TIMEOUT_SECS": 1,
}


def fuzz(target, seconds):
    """Whether it found nothing. A long run keeps its corpus for the next."""
    log = BUILD / f"{target}.log"
    with tempfile.TemporaryDirectory(prefix="pharos-fuzz-", dir="/dev/shm") as scratch:
        state = Path(scratch) / "state"
        shutil.copytree(CHECKOUT / "examples", state / "datasets")
        corpus = BUILD / "corpus" / target if seconds else Path(scratch) / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        inputs = [corpus, BUILD / "seeds" / target, *FINDINGS.glob(target)]
        options = [f"--target={target}", f"-artifact_prefix={BUILD}/{target}-", *OPTIONS]
        with log.open("w") as output:
            process = subprocess.Popen(
                [BUILD / "fuzzer", *options, *([] if seconds else SHORT_PASS), *inputs],
                env=environment(BEACON_DATA_DIR=state, ASAN_OPTIONS=ASAN, **SETTINGS),
                cwd=state,
                stderr=output,
            )
        if seconds:
            # libFuzzer's own limit counts time on the clock, in which a busy machine does little.
            resource.prlimit(process.pid, resource.RLIMIT_CPU, (seconds, seconds + 1))
        _, status, used = os.wait4(process.pid, 0)
    spent = used.ru_utime + used.ru_stime
    lines = log.read_text(errors="replace").splitlines()
    is_clean = os.waitstatus_to_exitcode(status) in (0, -signal.SIGXCPU)
    progress = [line for line in lines if re.match(r"#\d+\s.*cov:", line)]
    print(f"{target}: {spent:.0f} s,", *(progress[-1].split()[:4] if progress else []), flush=True)
    if not is_clean:
        print(*lines[-70:], sep="\n", flush=True)
    return is_clean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="all, if none is named")
    parser.add_argument("--seconds", type=int, help="of processor time for each target")
    arguments = parser.parse_args()
    seeds, writer = BUILD / "seeds", Path(__file__).with_name("seeds.py")
    if not seeds.exists() or seeds.stat().st_mtime < writer.stat().st_mtime:
        shutil.rmtree(seeds, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            write_seeds(seeds, Path(scratch))
    targets = arguments.targets or sorted(path.name for path in seeds.iterdir())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(not all(list(pool.map(lambda name: fuzz(name, arguments.seconds), targets))))


if __name__ == "__main__":
    main()
