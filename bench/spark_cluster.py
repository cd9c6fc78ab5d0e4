"""A standalone Spark master and its workers on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from bench.pharos import free_port

HOST = "127.0.0.1"
HOME = Path(pyspark.__file__).parent
PACKAGE = Path(__file__).resolve().parent.parent / "python"
# Short-lived JVMs on few cores gain nothing from the slow compiler or from threads that collect.
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def kill(daemon: subprocess.Popen[bytes]) -> None:
    """With its executors, as when a machine is lost."""
    if daemon.poll() is None:
        os.killpg(daemon.pid, signal.SIGKILL)
        daemon.wait()


@contextlib.contextmanager
def _daemon(folder: Path, kind: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """Waits until it is at work."""
    folder.mkdir()
    log = folder / "log"
    program = [str(HOME / "bin/spark-class"), f"org.apache.spark.deploy.{kind.lower()}.{kind}"]
    options = f"{JAVA_OPTIONS} -Dspark.master.rest.enabled=false"
    with log.open("w") as output:
        daemon = subprocess.Popen(
            [*program, "--host", HOST, "--webui-port", "0", *arguments],
            env=os.environ | {"SPARK_DAEMON_JAVA_OPTS": options, "SPARK_LOCAL_DIRS": str(folder)},
            cwd=folder,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while kind == "Master" and "New state: ALIVE" not in log.read_text():
            with contextlib.suppress(subprocess.TimeoutExpired):
                raise RuntimeError(f"Spark ended with {daemon.wait(0.2)}: {log.read_text()}")
        yield daemon
    finally:
        kill(daemon)


@contextlib.contextmanager
def cluster(folder: Path) -> Iterator[tuple[SparkSession, list[subprocess.Popen[bytes]]]]:
    """A session that knows the format, and the two workers, which have a core each."""
    import pharos.spark

    os.environ.update(
        SPARK_HOME=str(HOME),
        SPARK_LOCAL_IP=HOST,
        PYSPARK_PYTHON=sys.executable,
        PYTHONPATH=str(PACKAGE),
        JAVA_HOME=str(Path(sys.prefix) / "lib/jvm"),
    )
    port = free_port()
    url = f"spark://{HOST}:{port}"
    with contextlib.ExitStack() as stack:
        stack.enter_context(_daemon(folder / "master", "Master", "--port", str(port)))
        size = ("--cores", "1", "--memory", "1g", "--work-dir", "work")
        workers = [stack.enter_context(_daemon(folder / n, "Worker", *size, url)) for n in "ab"]
        settings: dict[str, str | int | float | bool | None] = {
            "spark.master": url,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.driver.extraJavaOptions": JAVA_OPTIONS,
            "spark.executor.extraJavaOptions": "-XX:+UseSerialGC",
            "spark.cores.max": 2,
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.warehouse.dir": str(folder / "warehouse"),
        }
        spark = SparkSession.builder.config(map=settings).getOrCreate()
        stack.callback(spark.stop)
        pharos.spark.register(spark)
        yield spark, workers
