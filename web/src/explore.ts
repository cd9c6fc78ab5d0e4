// The readers' side: sources, the editor and the result.
import { answer, get, watched } from "./api";
import type { Progress } from "./api";
import { SourcePane } from "./builder";
import { box, button, choice, counted, element, fill, messageOf } from "./dom";
import { Editor, vocabulary } from "./editor";
import { FORMATS, SNIPPETS, download } from "./export";
import { ResultPane } from "./result";
import { SourceList } from "./sources";

type Work = (sql: string, signal: AbortSignal, path: string) => Promise<string>;

export class Explorer {
  private readonly editor = new Editor(() => this.run());
  private readonly result = new ResultPane();
  private readonly source = new SourcePane(this.editor);
  private readonly sources = new SourceList((source) => this.source.show(source));
  private readonly status = element("span", { className: "status", role: "status" });
  private readonly meter = element("progress", { hidden: true });
  private readonly runButton = button("Run", () => this.run(), "primary");
  private readonly cancelButton = button("Cancel", () => this.running?.abort());
  private readonly format = choice(FORMATS);
  private readonly dialog = element("dialog");
  private running?: AbortController;
  readonly view: HTMLElement;

  constructor() {
    this.runButton.title = "Ctrl+Enter";
    this.cancelButton.hidden = true;
    this.format.ariaLabel = "Format";
    const bar = box(
      "bar",
      this.runButton,
      this.cancelButton,
      this.meter,
      this.status,
      this.format,
      button("Download", () => this.download()),
      ...Object.keys(SNIPPETS).map((language) =>
        button(`Copy as ${language}`, () => this.copy(language)),
      ),
    );
    const work = box("work", this.editor.view.dom, bar, this.result.view, this.dialog);
    this.view = box("explorer", element("aside", {}, this.sources.view, this.source.view), work);
  }

  async load(): Promise<void> {
    const first = await this.sources.load();
    if (first && !this.editor.text) void this.source.show(first);
    const lists = ["/api/functions", "/api/table-functions"].map((path) =>
      get<{ function_name: string }[]>(path).catch(() => []),
    );
    vocabulary.functions = [
      ...new Set((await Promise.all(lists)).flat().map((row) => row.function_name)),
    ];
  }

  private run(): void {
    void this.perform(async (sql, signal, path) => {
      this.result.clear();
      const { table, isCut } = await answer(sql, signal, path);
      if (!table.numCols) {
        void this.sources.load();
        return "Done";
      }
      this.result.show(table);
      const rows = counted(table.numRows, "row");
      return isCut ? `Only the first ${rows}; download for all` : rows;
    });
  }

  private download(): void {
    void this.perform(async (sql, signal, path) => {
      await download(sql, this.format.value, signal, path);
      return "Downloaded";
    });
  }

  private async perform(work: Work): Promise<void> {
    const sql = this.editor.text;
    if (this.running || !sql.trim()) return;
    const { signal } = (this.running = new AbortController());
    const start = performance.now();
    const seconds = (): string => `${((performance.now() - start) / 1000).toFixed(2)} s`;
    const report = ({ state, progress }: Progress): void => {
      if (progress !== null) this.meter.value = progress;
      fill(this.status, `${state === "waiting" ? "Waiting its turn" : "Running"} · ${seconds()}`);
    };
    this.editor.showError("");
    this.setBusy(true, "Running");
    try {
      this.setBusy(
        false,
        `${await watched((path) => work(sql, signal, path), report)} · ${seconds()}`,
      );
    } catch (error) {
      if (!signal.aborted) this.editor.showError(messageOf(error));
      this.setBusy(false, signal.aborted ? "Cancelled" : "Failed");
    }
    this.running = undefined;
  }

  private setBusy(isBusy: boolean, status: string): void {
    this.runButton.disabled = isBusy;
    this.meter.hidden = this.cancelButton.hidden = !isBusy;
    this.meter.removeAttribute("value");
    fill(this.status, status);
  }

  /** The code is shown too, since a page that came over plain HTTP has no clipboard. */
  private copy(language: string): void {
    const code = SNIPPETS[language](this.editor.text);
    const text = element("textarea", { value: code, readOnly: true, ariaLabel: "Code" });
    const note = element("span", { className: "status" }, "Press Ctrl+C to copy.");
    fill(
      this.dialog,
      text,
      box(
        "bar",
        note,
        button("Close", () => this.dialog.close()),
      ),
    );
    this.dialog.showModal();
    text.select();
    navigator.clipboard?.writeText(code).then(
      () => fill(note, "Copied."),
      () => {},
    );
  }
}
