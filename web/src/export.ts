// Taking a query elsewhere: as a file, or as code.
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

const COMMENTS = /--.*|\/\*[^]*?\*\//g;
const READS =
  /^[\s(]*(SELECT|WITH|FROM|VALUES|TABLE|(UN)?PIVOT|DESC(RIBE)?|SUMMARIZE|EXPLAIN|SHOW)\b/i;

async function axesOf(sql: string, signal: AbortSignal): Promise<string[]> {
  const { table } = await answer(`SELECT * FROM (${sql.replace(/;\s*$/, "")}\n) LIMIT 0`, signal);
  const { time, depth, latitude, longitude } = rolesOf(table.schema.fields);
  return [time, depth, latitude, longitude].flatMap((name) => name ?? []);
}

export async function download(
  sql: string,
  name: string,
  signal: AbortSignal,
  path: string,
): Promise<void> {
  if (!READS.test(sql.replace(COMMENTS, " ")))
    throw new Error("Only a query can be downloaded, since a download runs the statement again");
  const format =
    name === "nd_netcdf" ? { [name]: { dimension_columns: await axesOf(sql, signal) } } : name;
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
