// The super-user's side.
import { answer, get, post, send, sqlQuotedName, sqlText } from "./api";
import {
  box,
  button,
  choice,
  counted,
  element,
  fill,
  form,
  labelled,
  messageOf,
  problem,
  tableOf,
} from "./dom";
import type { Child } from "./dom";
import { listTables, sqlOf } from "./sources";

const ADMIN = "/api/admin";
const LATEST_ERRORS = 3;
const REFRESH_MILLISECONDS = 1000;

interface RunningQuery {
  query_id: string;
  state: string;
  username: string | null;
  query: { sql?: string } | null;
  elapsed_ms: number;
  progress: number | null;
}
type Crawler = { name: string; target_prefix: string; schedule_secs: number | null };
type Crawl = Record<"created" | "updated" | "skipped" | "failed", unknown[]>;
type User = { username: string; roles: string[]; is_super_user: boolean; is_anonymous: boolean };
type Rule = { privilege: string; target_type: string; target_value: string | null };
type Role = { name: string; grants: Rule[]; denies: Rule[] };

function input(placeholder = "", required = true): HTMLInputElement {
  return element("input", { placeholder, required, autocomplete: "off" });
}

/** A titled list that is read again after each change. */
class Section {
  private readonly list = box("listing");
  private readonly outcome = box("outcome");
  readonly view: HTMLElement;

  constructor(
    title: string,
    private readonly read: (section: Section) => Promise<Child>,
  ) {
    this.view = element(
      "section",
      { ariaLabel: title },
      element("h2", {}, title),
      this.list,
      this.outcome,
    );
    void this.refresh();
  }

  async refresh(): Promise<void> {
    const content = await this.read(this).catch(problem);
    if (!this.list.matches(":active")) fill(this.list, content); // a click must find its button
  }

  /** Until it leaves the page. */
  keepFresh(): this {
    setTimeout(async () => {
      if (!this.view.isConnected) return;
      if (!document.hidden) await this.refresh();
      this.keepFresh();
    }, REFRESH_MILLISECONDS);
    return this;
  }

  private async change(action: () => Promise<unknown>): Promise<string> {
    const outcome = await action();
    await this.refresh();
    return typeof outcome === "string" ? outcome : "Done.";
  }

  button(verb: string, action: () => Promise<unknown>, question?: string): HTMLElement {
    return button(verb, async () => {
      if (!question || confirm(question))
        fill(this.outcome, await this.change(action).catch(problem));
    });
  }

  form(controls: Record<string, HTMLElement>, verb: string, action: () => Promise<unknown>): this {
    const fields = Object.entries(controls).map(([label, control]) => labelled(label, control));
    this.view.append(form(fields, verb, () => this.change(action)));
    return this;
  }
}

function listing(headings: string[], rows: Child[][]): Child {
  return rows.length ? tableOf(headings, rows) : box("note", "None.");
}

/** This page's own questions about ingestion pass through the same queue. */
function isWorthShowing(row: RunningQuery): boolean {
  return row.query !== null || row.elapsed_ms > REFRESH_MILLISECONDS;
}

function queries(): Section {
  return new Section("Running queries", async (section) =>
    listing(
      ["User", "Query", "State", "Time", ""],
      (await get<RunningQuery[]>(`${ADMIN}/queries`))
        .filter(isWorthShowing)
        .map((row) => [
          row.username,
          element("code", {}, row.query?.sql ?? JSON.stringify(row.query ?? "")),
          row.progress === null ? row.state : `${Math.floor(100 * row.progress)}%`,
          `${(row.elapsed_ms / 1000).toFixed(0)} s`,
          section.button("Cancel", () =>
            send(`${ADMIN}/queries/${row.query_id}`, { method: "DELETE" }),
          ),
        ]),
    ),
  ).keepFresh();
}

type Stream = { table: string; "Last Process": string } & Record<
  "File Rows" | "Streaming Rows" | "Streaming Cached",
  number
>;

async function status<Row>(command: string): Promise<Row[]> {
  return (await post("/", { command: `${command} where format = json` })).json();
}

function ingestion(): Section {
  return new Section("Ingestion", async () => {
    const streams = (await status<Stream>("get streaming")).map((row) => [
      row.table,
      (row["File Rows"] + row["Streaming Rows"]).toLocaleString("en"),
      row["Streaming Cached"].toLocaleString("en"),
      row["Last Process"],
    ]);
    const errors = (await status<Record<string, unknown>>("get error log")).slice(-LATEST_ERRORS);
    return box(
      "",
      listing(["Table", "Rows received", "Waiting to load", "Since the last"], streams),
      ...errors.map((entry) => problem(Object.values(entry).join("  "))),
    );
  }).keepFresh();
}

function uploads(): Section {
  const folder = input("argo/2024", false);
  const files = element("input", { type: "file", multiple: true, required: true });
  const replace = element("input", { type: "checkbox" });
  const count = async (): Promise<Child> =>
    box("note", counted(await get<number>("/api/total-datasets"), "dataset"));
  return new Section("Upload", count).form(
    { Folder: folder, Files: files, "Replace namesakes": replace },
    "Upload",
    async () => {
      const chosen = [...(files.files ?? [])];
      for (const [done, body] of chosen.entries()) {
        const path = [...folder.value.split("/"), body.name].filter(Boolean).join("/");
        const parameters = new URLSearchParams({ path, overwrite: String(replace.checked) });
        await send(`${ADMIN}/datasets/upload?${parameters}`, { method: "POST", body }).catch(
          (error) => {
            throw new Error(
              `${body.name}, after ${counted(done, "file")} stored: ${messageOf(error)}`,
            );
          },
        );
      }
      return `Stored ${counted(chosen.length, "file")}.`;
    },
  );
}

function tables(): Section {
  const [name, location] = [input("argo"), input("argo/")];
  const format = choice([
    "NC",
    "HDF5",
    "ZARR",
    "TIFF",
    "ODV",
    "ATLAS",
    "BBF",
    "PARQUET",
    "CSV",
    "ARROW",
  ]);
  return new Section("Tables", async (section) =>
    listing(
      ["Name", ""],
      (await listTables()).map((table) => [
        table,
        section.button(
          "Drop",
          () => answer(`DROP TABLE ${sqlOf({ kind: "table", name: table })}`),
          `Drop the table ${table}? Files stay, but rows stored in it are lost.`,
        ),
      ]),
    ),
  ).form({ Name: name, "Folder or glob": location, Format: format }, "Create table", () =>
    post(`${ADMIN}/external-tables`, {
      name: name.value,
      location: location.value,
      file_type: format.value,
    }),
  );
}

async function crawl(path: string): Promise<string> {
  const report: Crawl = await (await send(`${path}/run`, { method: "POST" })).json();
  const outcomes = (["created", "updated", "skipped", "failed"] as const).filter(
    (key) => report[key].length,
  );
  return (
    outcomes.map((key) => `${key}: ${JSON.stringify(report[key])}`).join("; ") ||
    "It found no files."
  );
}

function crawlers(onTables: () => void): Section {
  const [name, folder, schedule] = [input("incoming"), input("incoming/"), input("10m", false)];
  return new Section("Crawlers", async (section) =>
    listing(
      ["Name", "Folder", "Every", ""],
      (await get<Crawler[]>(`${ADMIN}/crawlers`)).map((crawler) => {
        const path = `${ADMIN}/crawlers/${encodeURIComponent(crawler.name)}`;
        const run = section.button("Run", () => crawl(path).finally(onTables));
        const drop = section.button(
          "Drop",
          () => send(path, { method: "DELETE" }),
          `Drop the crawler ${crawler.name}?`,
        );
        return [
          crawler.name,
          crawler.target_prefix,
          crawler.schedule_secs ? `${crawler.schedule_secs} s` : "",
          box("actions", run, drop),
        ];
      }),
    ),
  ).form({ Name: name, Folder: folder, "Every (optional)": schedule }, "Create crawler", () => {
    const options = schedule.value && ` WITH ('schedule' ${sqlText(schedule.value)})`;
    return answer(
      `CREATE CRAWLER ${sqlQuotedName(name.value)} ON ${sqlText(folder.value)}${options}`,
    );
  });
}

function users(): Section {
  const [name, member, role] = [input(), input(), input()];
  const password = element("input", {
    type: "password",
    required: true,
    autocomplete: "new-password",
  });
  return new Section("Users", async (section) =>
    listing(
      ["Name", "Roles", ""],
      (await get<User[]>(`${ADMIN}/auth/users`)).map(
        ({ username, roles, is_super_user, is_anonymous }) => {
          const user = sqlQuotedName(username);
          const revoke = (held: string): HTMLElement =>
            section.button(
              `${held} ×`,
              () => answer(`REVOKE ROLE ${sqlQuotedName(held)} FROM USER ${user}`),
              `Take ${held} from ${username}?`,
            );
          const drop = section.button(
            "Drop",
            () => answer(`DROP USER ${user}`),
            `Drop the user ${username}?`,
          );
          return [
            username,
            is_super_user ? "super-user" : box("actions", ...roles.map(revoke)),
            !is_super_user && !is_anonymous && drop,
          ];
        },
      ),
    ),
  )
    .form({ Name: name, Password: password }, "Create user", async () => {
      await answer(
        `CREATE USER ${sqlQuotedName(name.value)} WITH PASSWORD ${sqlText(password.value)}`,
      );
      password.value = "";
    })
    .form({ User: member, Role: role }, "Give role", () =>
      answer(`GRANT ROLE ${sqlQuotedName(role.value)} TO USER ${sqlQuotedName(member.value)}`),
    );
}

function roles(): Section {
  const [name, role, target] = [input(), input(), input("argo/**")];
  const [effect, kind] = [choice(["GRANT", "DENY"]), choice(["PATH", "TABLE"])];
  const shown = (rules: Rule[]): string =>
    rules
      .map((rule) => `${rule.privilege} ${rule.target_type} ${rule.target_value ?? ""}`)
      .join(", ");
  return new Section("Roles", async (section) =>
    listing(
      ["Name", "Grants", "Denies", ""],
      (await get<Role[]>(`${ADMIN}/auth/roles`)).map((row) => [
        row.name,
        shown(row.grants),
        shown(row.denies),
        section.button(
          "Drop",
          () => answer(`DROP ROLE ${sqlQuotedName(row.name)}`),
          `Drop the role ${row.name}?`,
        ),
      ]),
    ),
  )
    .form({ Name: name }, "Create role", () => answer(`CREATE ROLE ${sqlQuotedName(name.value)}`))
    .form({ Role: role, Rule: effect, On: kind, Target: target }, "Add rule", () => {
      const on = `${kind.value} ${(kind.value === "PATH" ? sqlText : sqlQuotedName)(target.value)}`;
      return answer(`${effect.value} SELECT ON ${on} TO ROLE ${sqlQuotedName(role.value)}`);
    });
}

export function adminView(): HTMLElement {
  const tableList = tables();
  const sections = [
    queries(),
    ingestion(),
    uploads(),
    tableList,
    crawlers(() => tableList.refresh()),
    users(),
    roles(),
  ];
  return box("admin", ...sections.map((section) => section.view));
}
