"""A Kafka on loopback with the topic `t`."""

import ctypes

from bench.measure import TOOLS


class Kafka:
    """librdkafka's mock cluster, and a producer."""

    def __init__(self):
        self.library = ctypes.CDLL(str(TOOLS.parent / "lib" / "librdkafka.so.1"))
        settings = self.call("conf_new")
        for pair in (b"test.mock.num.brokers", b"1"), (b"log_level", b"0"):
            self.call("conf_set", settings, *pair, None, 0)
        self.producer = self.call("new", 0, settings, None, 0)
        self.cluster = self.call("handle_mock_cluster", self.producer)
        self.call("mock_topic_create", self.cluster, b"t", 2, 1)
        self.call("mock_group_initial_rebalance_delay_ms", self.cluster, 0)
        self.topic = self.call("topic_new", self.producer, b"t", None)
        address = ctypes.string_at(self.call("mock_cluster_bootstraps", self.cluster))
        self.port = int(address.split(b":")[1])

    def call(self, name, *arguments):
        function = getattr(self.library, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def produce(self, messages):
        copy, none = 2, ctypes.c_size_t(0)
        for index, text in enumerate(messages):
            size = ctypes.c_size_t(len(text))
            self.call("produce", self.topic, index % 2, copy, text.encode(), size, None, none, None)
        self.call("flush", self.producer, 10_000)

    def refuse_next_commit(self):
        offset_commit, not_authorized = 8, 30
        errors = (ctypes.c_int * 1)(not_authorized)
        self.call(
            "mock_push_request_errors_array",
            self.cluster,
            offset_commit,
            ctypes.c_size_t(1),
            errors,
        )

    def close(self):
        self.call("topic_destroy", self.topic)
        self.call("destroy", self.producer)
