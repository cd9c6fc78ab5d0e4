// Taking a query elsewhere: as a file, or as code.
import type { Field } from "apache-arrow";
import { answer, base, login, post } from "./api";
import { rolesOf } from "./columns";

export const FORMATS = [
  "csv",
  "spreadsheet",
  "parquet",
  "geoparquet",
  "netcdf",
  "nd_netcdf",
  "odv",
  "arrow",
  "arrows",
  "json",
  "jsonl",
  "table",
];

function axesOf(fields: Field[]): string[] {
  const { time, depth, latitude, longitude } = rolesOf(fields);
  return [time, depth, latitude, longitude].flatMap((name) => name ?? []);
}

export async function download(
  sql: string,
  name: string,
  signal: AbortSignal,
  path: string,
): Promise<void> {
  // As a subquery it can only read, so that a download never repeats a change.
  const columnsOf = `SELECT * FROM (${sql.replace(/;\s*$/, "")}\n) LIMIT 0`;
  const { fields } = (await answer(columnsOf, signal)).table.schema;
  const format = name === "nd_netcdf" ? { [name]: { dimension_columns: axesOf(fields) } } : name;
  const reply = await post(path, { sql, output: { format } }, signal);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await reply.blob());
  link.download =
    /output\.\w+/.exec(reply.headers.get("Content-Disposition") ?? "")?.[0] ?? "output";
  link.click();
  URL.revokeObjectURL(link.href);
}

const queryUrl = `${location.origin}${base}/api/query`;

function shellWord(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** Neither holds the password: each asks for it. */
export const SNIPPETS: Record<string, (sql: string) => string> = {
  curl: (sql) =>
    `curl --fail-with-body ${shellWord(queryUrl)}${login.name && ` -u ${shellWord(login.name)}`} \\
  -H 'Content-Type: application/json' \\
  -d ${shellWord(JSON.stringify({ sql, output: { format: "csv" } }))}`,
  Python: (sql) => `${login.name && "from getpass import getpass\n\n"}import pyarrow as pa
import requests

sql = (
${sql
  .split(/(?<=\n)/)
  .map((line) => `    ${JSON.stringify(line)}`)
  .join("\n")}
)
reply = requests.post(${JSON.stringify(queryUrl)}, json={"sql": sql}${login.name && `, auth=(${JSON.stringify(login.name)}, getpass())`})
if not reply.ok:
    raise RuntimeError(reply.text)
frame = pa.ipc.open_stream(reply.content).read_pandas()
print(frame)
`,
};
