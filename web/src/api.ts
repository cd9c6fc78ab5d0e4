import { CompressionType, RecordBatchReader, Table, compressionRegistry } from "apache-arrow";
import type { RecordBatch } from "apache-arrow";
import { decompress } from "fzstd";

const MOST_ROWS = 2_000_000;
const MOST_BYTES = 512 << 20;
const POLL_MILLISECONDS = 300;

compressionRegistry.set(CompressionType.ZSTD, { decode: (bytes) => decompress(bytes).slice() });

export const base = document.documentElement.dataset.base ?? "";

/** Held in memory alone, so that no password outlives the page. */
export const login = { name: "", password: "", isAdmin: false };

export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export async function send(path: string, options: RequestInit = {}): Promise<Response> {
  const headers = new Headers(options.headers);
  const secret = new TextEncoder().encode(`${login.name}:${login.password}`);
  if (login.name) headers.set("Authorization", `Basic ${btoa(String.fromCharCode(...secret))}`);
  const reply = await fetch(base + path, { ...options, headers });
  if (reply.ok) return reply;
  const isJson = reply.headers.get("Content-Type")?.includes("json");
  const message: unknown = await (isJson ? reply.json() : reply.text());
  throw new Refusal(String(message || reply.statusText), reply.status);
}

export async function get<Shape>(path: string): Promise<Shape> {
  return (await send(path)).json();
}

export function post(path: string, body: unknown, signal?: AbortSignal): Promise<Response> {
  const headers = { "Content-Type": "application/json" };
  return send(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

export interface Progress {
  state: "running" | "waiting";
  progress: number | null;
}

/** Runs `work` on a path for a query, and reports on that query until the work ends. */
export async function watched<Value>(
  work: (path: string) => Promise<Value>,
  report: (progress: Progress) => void,
): Promise<Value> {
  const tag = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let isRunning = true;
  const poll = async (): Promise<void> => {
    const progress = await get<Progress | null>(`/api/query/progress/${tag}`).catch(() => null);
    if (!isRunning) return;
    if (progress) report(progress);
    timer = setTimeout(poll, POLL_MILLISECONDS);
  };
  let timer = setTimeout(poll, POLL_MILLISECONDS);
  try {
    return await work(`/api/query?tag=${tag}`);
  } finally {
    isRunning = false;
    clearTimeout(timer);
  }
}

export interface Answer {
  table: Table;
  isCut: boolean;
}

/** Hangs up once the page holds as much as it can, which ends the query. */
export async function answer(
  sql: string,
  signal?: AbortSignal,
  path = "/api/query",
): Promise<Answer> {
  const enough = new AbortController();
  const reply = await post(
    path,
    { sql },
    AbortSignal.any([enough.signal, signal ?? enough.signal]),
  );
  const batches: RecordBatch[] = [];
  let [rows, bytes, isCut] = [0, 0, false];
  // Arrow's reader takes a broken connection for the end of the stream.
  let failure: unknown;
  async function* chunks(): AsyncGenerator<Uint8Array> {
    const body = reply.body!.getReader();
    try {
      for (let part; !(part = await body.read()).done;) yield part.value;
    } catch (error) {
      failure = error;
    }
  }
  try {
    const reader = await (await RecordBatchReader.from(chunks())).open();
    const schema = reader.schema;
    for await (const batch of reader) {
      if ((isCut = rows >= MOST_ROWS || bytes >= MOST_BYTES)) break;
      batches.push(batch);
      rows += batch.numRows;
      bytes += batch.data.byteLength;
    }
    if (failure && !isCut) throw failure;
    return { table: batches.length ? new Table(batches) : new Table(schema), isCut };
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Error(`The result broke off; the server's log has the cause (${error})`);
  } finally {
    enough.abort();
  }
}

export async function rowsOf<Row>(sql: string, signal?: AbortSignal): Promise<Row[]> {
  return (await post("/api/query", { sql, output: { format: "json" } }, signal)).json();
}

export function sqlText(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}

export function sqlQuotedName(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}
