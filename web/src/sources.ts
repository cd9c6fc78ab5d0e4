// The list of tables, folders and files.
import { get, sqlText } from "./api";
import { box, counted, element, fill, problem } from "./dom";
import { sqlName, vocabulary } from "./editor";
import { scroller } from "./scroller";

export interface Source {
  kind: "table" | "glob" | "file";
  name: string;
  note?: string;
  /** The first file of a glob that has too many to open unasked. */
  sample?: Source;
}

interface Catalogs {
  catalogs: { schemas: { name: string; tables: { name: string }[] }[] }[];
}

const MOST_OPENED = 2000;
const EMPTY = "No datasets yet. Put files in the server's folder, or upload them under Admin.";

/** Each glob that names several files of a folder, followed by those files. */
function groupFiles(paths: string[]): Source[] {
  const groups = new Map<string, Source[]>();
  for (const name of paths) {
    const folder = name.slice(0, name.lastIndexOf("/") + 1);
    const glob = `${literalPath(folder)}*${/\.\w+(\.gz|\.zst)?$/.exec(name)?.[0] ?? ""}`;
    if (!groups.has(glob)) groups.set(glob, []);
    groups.get(glob)?.push({ kind: "file", name });
  }
  return [...groups].flatMap(([name, files]): Source[] => {
    const sample = files.length > MOST_OPENED ? files[0] : undefined;
    const glob: Source = { kind: "glob", name, note: counted(files.length, "file"), sample };
    return files.length > 1 ? [glob].concat(files) : files;
  });
}

/** Ingested ones as `lab.oven`, and without the stand-in that a new server has for its default. */
export async function listTables(): Promise<string[]> {
  const [{ catalogs }, name] = await Promise.all([
    get<Catalogs>("/api/catalogs"),
    get<string>("/api/default-table"),
  ]);
  const tables = catalogs
    .flatMap((catalog) => catalog.schemas)
    .filter((schema) => !["system", "information_schema"].includes(schema.name))
    .flatMap((schema) =>
      schema.tables.map((table) => `${schema.name}.${table.name}`.replace(/^public\./, "")),
    );
  if (!tables.includes(name)) return tables;
  const { table_type } = await get<{ table_type: string }>(
    `/api/table-config?${new URLSearchParams({ table_name: name })}`,
  );
  return tables.filter((table) => table !== name || table_type !== "empty");
}

function literalPath(path: string): string {
  return path.replace(/[*?[{]/g, "[$&]");
}

/** The source as it stands after FROM. */
export function sqlOf({ kind, name }: Source): string {
  return kind === "table"
    ? name.split(".").map(sqlName).join(".")
    : sqlText(kind === "file" ? literalPath(name) : name);
}

export class SourceList {
  private readonly search = element("input", {
    type: "search",
    ariaLabel: "Filter",
    oninput: () => this.draw(),
  });
  private readonly list = box("place");
  readonly view = box("sources", this.search, this.list);
  private sources: Source[] = [];
  private chosen?: Source;

  constructor(private readonly onChoose: (source: Source) => void) {}

  /** Gives the source to begin with. */
  async load(): Promise<Source | undefined> {
    try {
      const [tables, paths] = await Promise.all([listTables(), get<string[]>("/api/datasets")]);
      const files = groupFiles(paths);
      this.sources = [
        ...tables.map((name): Source => ({ kind: "table", name, note: "table" })),
        ...files,
      ];
      this.search.placeholder = `Filter ${counted(paths.length, "dataset")}`;
      vocabulary.tables = tables.map((name) => sqlOf({ kind: "table", name }));
      vocabulary.paths = files.map((source) => source.name);
      const first = files[0] ?? this.sources[0];
      this.chosen ??= first;
      this.draw();
      return first;
    } catch (error) {
      fill(this.list, problem(error));
    }
  }

  private row(source: Source): HTMLElement {
    const isChosen = source.name === this.chosen?.name && source.kind === this.chosen.kind;
    const row = element(
      "button",
      { className: `${source.kind} ${isChosen ? "chosen" : ""}`, title: source.name },
      element("span", {}, element("bdi", {}, source.name)),
      element("small", {}, source.note),
    );
    row.onclick = () => {
      this.list.querySelector(".chosen")?.classList.remove("chosen");
      row.classList.add("chosen");
      this.onChoose((this.chosen = source));
    };
    return row;
  }

  private draw(): void {
    const wanted = this.search.value.toLowerCase();
    const shown = this.sources.filter((source) => source.name.toLowerCase().includes(wanted));
    const draw = (rows: number[]): Node => box("rows", ...rows.map((row) => this.row(shown[row])));
    fill(
      this.list,
      shown.length
        ? scroller(shown.length, draw)
        : box("hint", wanted ? "Nothing has that in its name." : EMPTY),
    );
  }
}
