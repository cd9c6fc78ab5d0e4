"""A server as AnyLog's clients see it."""

import json
import os

from harness import Server, eventually


class Node(Server):
    """Requests are the super-user's unless they are given `auth`."""

    def __init__(self, state=None, **settings):
        super().__init__(None, state, **{"BEACON_ADMIN_PASSWORD": "secret", **settings})
        self.folder = self.state / "ingest"

    def send(self, method, headers, body=None, auth="admin"):
        data = body if isinstance(body, str | bytes | None) else json.dumps(body)
        data = data.encode() if isinstance(data, str) else data
        headers = {name: value.encode() for name, value in headers.items()}
        auth = self.admin if auth == "admin" else auth
        return self.request(method, "/", headers=headers, data=data, auth=auth)

    def try_put(self, name, body, auth="admin", mode="streaming"):
        dbms, table = name.split(".")
        return self.send("PUT", {"dbms": dbms, "table": table, "mode": mode}, body, auth)

    def put(self, name, *bodies, **options):
        for body in bodies:
            response = self.try_put(name, body, **options)
            assert response.status_code == 200, response.text

    def publish(self, topic, body, auth="admin"):
        return self.send("POST", {"command": "data", "topic": topic}, body, auth)

    def command(self, text, method="POST", auth="admin"):
        response = self.send(method, {"command": text, "destination": "network"}, auth=auth)
        assert response.status_code == 200, f"{text}\n{response.text}"
        return response.content.decode()

    def refusal(self, text, method="POST", auth="admin", status=400):
        response = self.send(method, {"command": text}, auth=auth)
        assert response.status_code == status, f"{text}\n{response.text}"
        return response.json()["err_text"]

    def status(self, text):
        joint = "and" if " where " in text else "where"
        return json.loads(self.command(f"{text} {joint} format = json", "GET"))

    def sql(self, dbms, select):
        text = self.command(f'sql {dbms} format=json:list and stat=false "{select}"', "GET")
        return [tuple(row.values()) for row in json.loads(text)]

    def count(self, name):
        """0 while there is no such table."""
        dbms, table = name.split(".")
        response = self.send("GET", {"command": f"sql {dbms} select count(*) from {table}"})
        return response.json()["Query"][0]["count(*)"] if response.ok else 0

    def buffered(self, name):
        return next(
            row["Streaming Cached"] for row in self.status("get streaming") if row["table"] == name
        )

    def drop(self, name, contents):
        """Puts a file into the watch folder, as if it had been written long ago."""
        draft = self.folder / "watch" / f".{name}"
        draft.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        os.utime(draft, (0, 0))
        draft.rename(draft.with_name(name))

    def await_files(self):
        eventually(lambda: [p for p in (self.folder / "watch").rglob("*") if p.is_file()], [])

    def set_aside(self, pattern):
        """The contents of each matching file in the error folder, with its reason."""
        files = sorted((self.folder / "error").glob(pattern))
        return [
            (path.read_bytes(), path.with_name(f"{path.name}.reason").read_text())
            for path in files
            if path.suffix != ".reason"
        ]
