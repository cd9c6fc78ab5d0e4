"""MQTT and Kafka: each message is stored once through crashes, and TLS is verified."""

import getpass
import itertools
import json
import os
import random
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import pytest
from harness import eventually
from mock_kafka import Kafka
from node import Node

from bench.certificates import make_certificate
from bench.databases import FAR_HOST, MISNAMED_HOST
from bench.measure import TOOLS
from bench.pharos import free_port
from bench.sensors import mqtt_login, mqtt_publication

TOPIC = "topic=(name=t and dbms=lab)"


@contextmanager
def mosquitto(folder, settings):
    usual = f"user {getpass.getuser()}\nallow_anonymous true\nmax_queued_messages 0\n"
    (folder / "conf").write_text(usual + settings)
    program = [TOOLS.parent / "sbin" / "mosquitto", "-c", folder / "conf"]
    with subprocess.Popen(program, stderr=subprocess.DEVNULL) as broker:
        try:
            yield
        finally:
            broker.kill()


def publish(port, topic, messages, *login):
    program = [TOOLS / "mosquitto_pub", "-h", "127.0.0.1", "-p", str(port), "-q", "1", "-l"]
    lines = "".join(f"{message}\n" for message in messages).encode()
    done = subprocess.run(
        [*program, "-t", topic, *login], input=lines, capture_output=True, timeout=60
    )
    return done.returncode


def await_connection(node):
    eventually(lambda: node.status("get msg client")[0]["Connection"], "Connected")


def numbered(numbers):
    """Each twice, since equal messages are two readings."""
    return [json.dumps({"n": n}) for n in numbers for _ in range(2)]


def assert_each_twice(node, count):
    eventually(lambda: node.count("lab.t") >= 2 * count)
    assert Counter(n for (n,) in node.rows("SELECT n FROM lab.t")) == dict.fromkeys(range(count), 2)


def test_mqtt_from_another_broker_through_crashes(tmp_path):
    port, rng = free_port(), random.Random(3)
    with mosquitto(tmp_path, f"listener {port} 127.0.0.1\n"):
        with Node(tmp_path) as node:
            topic = "topic=(name=hall/+ and dbms=lab and dynamic=true)"
            node.command(f"run msg client where broker=127.0.0.1 and port={port} and {topic}")
            await_connection(node)
        assert publish(port, "hall/t", numbered(range(10_000))) == 0
        for _ in range(6):
            with Node(tmp_path) as node:
                time.sleep(rng.uniform(0, 0.04))
                node.kill()
        with Node(tmp_path) as node:
            assert_each_twice(node, 10_000)


def test_messages_are_known_again_after_the_journal_has_moved_on(tmp_path):
    """The broker is a script, which loses every acknowledgement."""
    port, messages = free_port(), [b"no JSON", *(b'{"n": %d}' % n for n in range(3))]

    def deliver(count, resumes):
        with socket.create_server(("127.0.0.1", port)) as broker, broker.accept()[0] as line:
            line.settimeout(60)
            line.recv(4096)
            line.sendall(bytes([0x20, 2, resumes, 0]))
            for number, message in enumerate(messages[:count], 1):
                line.sendall(mqtt_publication(b"t", number, message))
                replies = b""
                while bytes([0x40, 2, 0, number]) not in replies:
                    replies += line.recv(4096) or pytest.fail("Pharos hung up")

    with Node(tmp_path) as node:
        node.command(f"run msg client where broker=127.0.0.1 and port={port} and {TOPIC}")
        deliver(3, resumes=False)
    with Node(tmp_path) as node:
        node.put("lab.other", {"n": 1})
    assert len(list(tmp_path.glob("ingest/journal/*.log"))) == 1
    with Node(tmp_path) as node:
        deliver(4, resumes=True)
        assert node.rows("SELECT n FROM lab.t ORDER BY n") == [(0,), (1,), (2,)]


def test_a_password_for_another_machine_needs_verified_tls(tmp_path):
    certificate, key = make_certificate(tmp_path, FAR_HOST)
    plain, secure = free_port(), free_port()
    identity = f"certfile {certificate}\nkeyfile {key}\n"
    settings = f"listener {plain} 127.0.0.1\nlistener {plain} {FAR_HOST}\n"
    settings += "".join(f"listener {secure} {at}\n{identity}" for at in (FAR_HOST, MISNAMED_HOST))
    client = f"run msg client where user=u and password=p and {TOPIC} and broker={{}} and port={{}}"

    def assert_refused(node, host, port, cause):
        node.command("reset error log")
        node.command(client.format(host, port))
        eventually(lambda: f"with enable_tls = true: {cause}" in node.command("get error log"))
        assert node.status("get msg client")[0]["Connection"] == "Not connected"
        node.command("exit msg client all")

    with mosquitto(tmp_path, settings):
        with Node(SSL_CERT_FILE=certificate) as node:
            node.command(client.format(FAR_HOST, secure))
            await_connection(node)
            assert publish(plain, "t", numbered(range(1000))) == 0
            assert_each_twice(node, 1000)
            node.command("exit msg client all")
            assert_refused(node, MISNAMED_HOST, secure, "A TLS error")
            assert_refused(node, FAR_HOST, plain, "")
            node.command(client.format(FAR_HOST, plain) + " and enable_tls=false")
            await_connection(node)
        with Node() as node:
            assert_refused(node, FAR_HOST, secure, "A TLS error")


def takes_plain_login(port):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as line:
        line.sendall(mqtt_login(b"probe"))
        return line.recv(4) == b"\x20\2\0\0"


def test_the_built_in_broker_with_tls(tmp_path):
    certificate, key = make_certificate(tmp_path, "127.0.0.1")
    port, login = free_port(), ("-u", "probe", "-P", "probe")
    broker = f"run message broker where external_ip=127.0.0.1 and external_port={port}"
    broker += " and user=probe and password=probe"
    with Node() as node:
        assert "tls_cert" in node.refusal(f"{broker} and enable_tls=true")
        assert "absent.pem" in node.refusal(f"{broker} and tls_cert=absent.pem and tls_key={key}")
        node.command(f"{broker} and tls_cert={certificate} and tls_key={key}")
        node.command(f"run msg client where broker=local and {TOPIC}")
        assert not takes_plain_login(port)
        assert publish(port, "t", numbered(range(500)), *login, "--cafile", certificate) == 0
        assert_each_twice(node, 500)
    with Node(PHAROS_TLS_CERTIFICATE=certificate, PHAROS_TLS_KEY=key) as node:
        node.session.verify = str(certificate)
        node.command(broker)
        assert publish(port, "t", ["{}"], *login, "--cafile", certificate) == 0
        node.command(f"{broker} and enable_tls=false")
        assert takes_plain_login(port)


def test_the_built_in_broker(tmp_path):
    port, login = free_port(), ("-u", "probe", "-P", "p w")
    with Node(tmp_path) as node:
        address = 'external_ip=127.0.0.1 and external_port={} and user=probe and password="p w"'
        taken = address.format(node.url.rpartition(":")[2])
        assert "already in use" in node.refusal(f"run message broker where {taken}")
        node.command(f"run message broker where {address.format(port)}")
        topic = 'topic=(name=t and dbms=lab and table=t and column.n.int="bring [n]")'
        node.command(f"run msg client where broker=local and {topic}")
        await_connection(node)
        for wrong in (), ("-u", "probe", "-P", "wrong"):
            assert publish(port, "t", ['{"n": -1}'], *wrong) != 0
        assert publish(port, "t", ["{oops", *numbered(range(100))], *login) == 0
        assert_each_twice(node, 100)
        [(kept, reason)] = node.set_aside("message.*")
        assert kept == b"{oops" and reason.startswith("topic t: not valid JSON")
        details = node.status("get processes")["MSG Broker"]["Details"]
        os.kill(int(details.split()[-1]), signal.SIGTERM)
        eventually(lambda: "Mosquitto ended" in node.command("get error log"))
        eventually(lambda: publish(port, "t", numbered([100]), *login), 0)
        assert_each_twice(node, 101)
        node.kill()
    with Node(tmp_path) as node:
        await_connection(node)
        assert publish(port, "t", numbered([101]), *login, "-q", "2") == 0
        assert publish(port, "t", numbered(range(102, 999)), *login, "-q", "0") == 0
        assert_each_twice(node, 999)
        node.command("exit msg client all")
        node.command("exit broker")
        assert publish(port, "t", ["{}"], *login) != 0


def publish_until_cut_off(port, numbers, acknowledged):
    """At QoS 1, with fifty in flight. The number of a message is also its packet's."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=30) as line:
        line.sendall(mqtt_login(b"probe"))
        replies = line.makefile("rb")
        while reply := replies.read(4):
            if reply[0] == 0x40:
                acknowledged.add(int.from_bytes(reply[2:]))
            for n in itertools.islice(numbers, 1 if reply[0] == 0x40 else 50):
                line.sendall(mqtt_publication(b"t", n, b'{"n": %d}' % n))


def test_the_built_in_broker_acknowledges_only_what_is_on_disk(tmp_path):
    """Mosquitto is killed while the server is frozen, as when their machine loses power."""
    port, numbers, acknowledged = free_port(), iter(range(1, 65536)), set()
    address = f"external_ip=127.0.0.1 and external_port={port}"
    for turn in range(1, 4):
        with Node(tmp_path) as node:
            node.command(f"run message broker where {address} and user=probe and password=probe")
            node.command("run msg client where broker=local and topic=(name=t and dbms=lab)")
            broker = int(node.status("get processes")["MSG Broker"]["Details"].split()[-1])
            device = threading.Thread(
                target=publish_until_cut_off, args=(port, numbers, acknowledged)
            )
            device.start()
            wanted = len(acknowledged) + 100 * turn
            eventually(lambda wanted=wanted: len(acknowledged) >= wanted)
            node.process.send_signal(signal.SIGSTOP)
            os.kill(broker, signal.SIGKILL)
            node.kill()
            device.join()
    with Node(tmp_path) as node:
        eventually(lambda: acknowledged - {n for (n,) in node.rows("SELECT n FROM lab.t")}, set())
        assert node.rows("SELECT n FROM lab.t GROUP BY n HAVING count(*) > 1") == []


def test_the_built_in_broker_holds_its_replies_while_it_cannot_save(tmp_path):
    port = free_port()
    with Node(tmp_path) as node:
        address = f"external_ip=127.0.0.1 and external_port={port}"
        node.command(f"run message broker where {address} and user=probe and password=probe")
        node.command("run msg client where broker=local and topic=(name=t and dbms=lab)")
        with socket.create_connection(("127.0.0.1", port), timeout=30) as line:
            line.sendall(mqtt_login(b"probe"))
            assert line.recv(4) == b"\x20\2\0\0"
            obstacle = node.folder / "broker" / "mosquitto.db.new"
            while not obstacle.is_dir():
                with suppress(FileExistsError):
                    obstacle.mkdir()
            line.sendall(mqtt_publication(b"t", 7, b'{"n": 1}'))
            eventually(lambda: node.count("lab.t"), 1)
            assert select.select([line], [], [], 0.2)[0] == []
            obstacle.rmdir()
            assert line.recv(4) == b"\x40\2\0\7"


def test_kafka_resumes_where_the_rows_end(tmp_path):
    with closing(Kafka()) as kafka:
        kafka.produce(numbered([-1]))
        with Node(tmp_path) as node:
            topic = "topic=(name=t and dbms=lab and dynamic=true)"
            node.command(f"run kafka consumer where ip=127.0.0.1 and port={kafka.port} and {topic}")
            await_connection(node)
            kafka.refuse_next_commit()  # as if it died between the rows and the offsets
            kafka.produce(numbered([0])[:1])
            eventually(lambda: "authorization" in node.command("get error log"))
            node.kill()
        kafka.produce(numbered(range(500))[1:])
        with Node(tmp_path) as node:
            assert_each_twice(node, 500)


def relay(outer, port):
    with suppress(OSError), outer, socket.create_connection(("127.0.0.1", port)) as inner:
        outer.do_handshake()
        while True:
            for source in select.select([outer, inner], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                (inner if source is outer else outer).sendall(data)


@contextmanager
def tls_in_front_of(port, identity):
    """The mock cluster has no TLS of its own."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*identity)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(door.accept()[0], port), daemon=True).start()

    listener = socket.create_server(("127.0.0.1", 0))
    with context.wrap_socket(listener, server_side=True, do_handshake_on_connect=False) as door:
        threading.Thread(target=accept, daemon=True).start()
        yield door.getsockname()[1]
        door.shutdown(socket.SHUT_RDWR)


def test_kafka_with_tls(tmp_path):
    identity = make_certificate(tmp_path, "127.0.0.1")
    with closing(Kafka()) as kafka, tls_in_front_of(kafka.port, identity) as port:
        kafka.produce(numbered(range(100)))
        kafka.call("mock_broker_set_host_port", kafka.cluster, 1, b"127.0.0.1", port)
        consumer = f"run kafka consumer where ip=127.0.0.1 and port={port} and enable_tls=true"
        consumer += f" and reset=earliest and {TOPIC}"
        with Node() as node:
            node.command(consumer)
            eventually(lambda: "SSL error" in node.command("get error log"))
        with Node(SSL_CERT_FILE=identity[0]) as node:
            node.command(consumer)
            assert_each_twice(node, 100)
