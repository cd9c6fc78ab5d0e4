import { autocompletion, closeBrackets } from "@codemirror/autocomplete";
import type { Completion, CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { PostgreSQL, keywordCompletionSource } from "@codemirror/lang-sql";
import { syntaxHighlighting } from "@codemirror/language";
import { StateEffect, StateField } from "@codemirror/state";
import type { Text } from "@codemirror/state";
import {
  Decoration,
  EditorView,
  WidgetType,
  drawSelection,
  keymap,
  lineNumbers,
  placeholder,
} from "@codemirror/view";
import type { DecorationSet } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { sqlQuotedName } from "./api";
import { problem } from "./dom";

const MOST_PATHS = 200;
/** Those of duckdb_keywords() that cannot be a bare name. */
const KEYWORDS = new Set(
  `all analyse analyze and anti any array as asc asof asymmetric at authorization binary both by
  case cast check collate collation column columns concurrently constraint create cross
  default deferrable desc describe distinct do else end except false fetch for foreign freeze
  from full generated glob group having ilike in initially inner intersect into is isnull join
  lambda lateral leading left like limit map natural not notnull null offset on only or order
  outer overlaps pivot pivot_longer pivot_wider placing positional primary qualify references
  returning right select semi show similar some struct summarize symmetric table tablesample
  then to trailing true try_cast union unique unpack unpivot using variadic verbose when where
  window with`.split(/\s+/),
);

export function sqlName(name: string): string {
  return /^[a-z_]\w*$/i.test(name) && !KEYWORDS.has(name.toLowerCase())
    ? name
    : sqlQuotedName(name);
}

/** What completion offers. Its owners replace the lists as they learn them. */
export const vocabulary: Record<"columns" | "tables" | "functions" | "paths", string[]> = {
  columns: [],
  tables: [],
  functions: [],
  paths: [],
};

function completeName(context: CompletionContext): CompletionResult | null {
  const before = context.state.sliceDoc(context.state.doc.lineAt(context.pos).from, context.pos);
  const pieces = before.split("'");
  if (pieces.length % 2 === 0) {
    const typed = pieces.at(-1) ?? "";
    const paths = vocabulary.paths.filter((path) => path.startsWith(typed)).slice(0, MOST_PATHS);
    const options = paths.map((label) => ({ label, apply: label.replaceAll("'", "''") }));
    return { from: context.pos - typed.length, options, filter: false };
  }
  const word = context.matchBefore(/\w*/);
  if (!word || (!word.text && !context.explicit)) return null;
  const offer = (labels: string[], type: string, boost: number): Completion[] =>
    labels.map((label) => ({ label, type, boost }));
  const { columns, tables, functions } = vocabulary;
  const options = [
    ...offer(columns, "property", 9),
    ...offer(tables, "class", 5),
    ...offer(functions, "function", 0),
  ];
  return { from: word.from, options, validFor: /^\w*$/ };
}

/** By the excerpt and caret that end a message, or else by the first name that it quotes. */
function placeOf(message: string, doc: Text): [from: number, to: number] {
  const sql = doc.toString();
  const excerpt = /\n(LINE (\d+): (?:\.\.\.)?)(.*?)(?:\.\.\.)?\n( *)\^/.exec(message);
  if (excerpt) {
    const [, prefix, line, text, indent] = excerpt;
    const start = sql.indexOf(text, doc.line(Math.min(Number(line), doc.lines)).from);
    const from = Math.min(start + Math.max(0, indent.length - prefix.length), sql.length);
    if (start >= 0)
      return [from, from + (/^("[^"\n]*"|'[^'\n]*'|\w+|.)/.exec(sql.slice(from))?.[0].length ?? 0)];
  }
  const name = /["']([^"'\n]+)["']/.exec(message)?.[1] ?? "";
  const from = name ? sql.indexOf(name) : -1;
  return from < 0 ? [sql.length, sql.length] : [from, from + name.length];
}

class Note extends WidgetType {
  constructor(private readonly message: string) {
    super();
  }

  toDOM(): HTMLElement {
    return problem(this.message);
  }
}

function marksFor(message: string, doc: Text): DecorationSet {
  const [from, to] = placeOf(message, doc);
  const widget = new Note(message.replace(/\n+LINE \d+: .*\n *\^\s*$/, ""));
  const marks = [Decoration.widget({ widget, block: true, side: 1 }).range(doc.lineAt(from).to)];
  if (from < to) marks.push(Decoration.mark({ class: "fault" }).range(from, to));
  return Decoration.set(marks, true);
}

const setError = StateEffect.define<string>();
const errorMarks = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update(marks, change) {
    const message: string | undefined = change.effects.find((effect) => effect.is(setError))?.value;
    if (message) return marksFor(message, change.newDoc);
    return change.docChanged || message === "" ? Decoration.none : marks;
  },
  provide: (field) => EditorView.decorations.from(field),
});

export class Editor {
  readonly view: EditorView;

  constructor(run: () => void) {
    const runKey = { key: "Mod-Enter", run: (): boolean => (run(), true) };
    this.view = new EditorView({
      extensions: [
        keymap.of([runKey, ...defaultKeymap, ...historyKeymap]),
        lineNumbers(),
        history(),
        drawSelection(),
        closeBrackets(),
        PostgreSQL,
        syntaxHighlighting(classHighlighter),
        autocompletion({ override: [completeName, keywordCompletionSource(PostgreSQL, true)] }),
        placeholder("SELECT * FROM 'folder/*.nc' LIMIT 100"),
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        errorMarks,
      ],
    });
  }

  get text(): string {
    return this.view.state.doc.toString();
  }

  set text(insert: string) {
    this.view.dispatch({ changes: { from: 0, to: this.view.state.doc.length, insert } });
  }

  /** An empty message removes the last one. */
  showError(message: string): void {
    const effects: StateEffect<unknown>[] = [setError.of(message)];
    if (message)
      effects.push(
        EditorView.scrollIntoView(placeOf(message, this.view.state.doc)[0], { y: "center" }),
      );
    this.view.dispatch({ effects });
  }
}
