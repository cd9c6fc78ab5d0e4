/* pharos shell: statements from a terminal, or from a script on standard input. */
#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/describe.h"
#include "cli/prompt.h"
#include "engine/token.h"

#define SPACES " \t\r\n"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static const char help[] =
    "End a statement with ;   Tab completes, Ctrl-R searches the history, Ctrl-C cancels.\n"
    "  .datasets        the files here      FROM 'folder/*.nc' LIMIT 5;\n"
    "  .describe FILE   what a file holds   SHOW TABLES;\n"
    "  .format NAME     table, csv, json    .quit, or Ctrl-D\n";

typedef struct {
    Client client;
    Prompt *prompt; /* NULL for a script */
    const Writer *writer;
    Buffer pending;
    size_t scanned; /* how much of it is known to hold no end of a statement */
    bool is_done;
} Shell;

static Status run_dot_command(Shell *shell, char *line, Error *err) {
    const char *name = strsep(&line, SPACES), *value = line ? line + strspn(line, SPACES) : "";
    if (!strcmp(name, ".describe") && *value) return describe_print(&shell->client, value, err);
    if (!strcmp(name, ".datasets"))
        return client_print(&shell->client,
                            "SELECT file_name, file_format, size FROM list_datasets()",
                            shell->writer, err);
    if (!strcmp(name, ".format")) {
        const Writer *writer;
        TRY(client_choose_writer(value, &writer, err));
        shell->writer = writer;
    } else if (!strcmp(name, ".help")) {
        fputs(help, stdout);
    } else if (!strcmp(name, ".quit") || !strcmp(name, ".exit")) {
        shell->is_done = true;
    } else {
        return error_set(err, ST_INVALID, "%s: no such command, or it needs a value; see .help",
                         name);
    }
    return ST_OK;
}

/* A failure ends a script. At a terminal it is only shown. */
static Status run(Shell *shell, char *text, Error *err) {
    if (shell->prompt) prompt_remember(shell->prompt, text);
    int64_t start = clock_steady();
    bool is_sql = *text != '.';
    Status st = is_sql ? client_print(&shell->client, text, shell->writer, err)
                       : run_dot_command(shell, text, err);
    Watch *watch = &shell->client.watch;
    if (shell->prompt && watch->signal == SIGINT) watch->signal = 0;
    shell->is_done |= watch->signal != 0;
    if (!shell->prompt) return st;
    command_exit(st, err);
    if (!st && is_sql) printf("%.3f s\n", (double)(clock_steady() - start) / NANOS_PER_SECOND);
    return ST_OK;
}

/* Just past the first statement or dot command; NULL if it has not ended. */
static const char *find_end(const char *text, size_t *scanned) {
    if (*text == '.') return text + strcspn(text, "\n");
    const char *at = text + *scanned;
    for (Token token; (token = token_next(&at)).kind != TOKEN_END;) {
        if (token_is(token, ";")) return at;
        *scanned = (size_t)(token.start - text);
    }
    return NULL;
}

/* Runs what is complete, and keeps the rest. */
static Status run_pending(Shell *shell, bool is_last, Error *err) {
    Buffer *pending = &shell->pending;
    const char *text = buffer_text(pending);
    Status st = buffer_status(pending, err);
    while (!st && !shell->is_done) {
        const char *end = text;
        Token first = token_next(&end);
        if (first.kind == TOKEN_END || token_is(first, ";")) {
            text = end;
            if (first.kind == TOKEN_END) break;
            continue;
        }
        text = first.start;
        if (!(end = find_end(text, &shell->scanned)) && !is_last) break;
        if (!end) end = text + strlen(text);
        size_t length = (size_t)(end - text);
        while (isspace((unsigned char)text[length - 1])) length--;
        char *statement = strndup(text, length);
        st = statement ? run(shell, statement, err) : error_nomem(err);
        free(statement);
        shell->scanned = 0;
        text = end;
    }
    size_t used = pending->size && !st ? (size_t)(text - (const char *)pending->data) : 0;
    if (used) memmove(pending->data, text, pending->size -= used);
    return st;
}

static Status read_script(Shell *shell, Error *err) {
    char *line = NULL;
    size_t room = 0;
    Status st = ST_OK;
    for (bool is_first = true; !st && !shell->is_done; is_first = false) {
        watch_deliver(&shell->client.watch); /* so that a signal can end the wait for a line */
        ssize_t length = getline(&line, &room, stdin);
        watch_prepare();
        if (length > 0 && strlen(line) < (size_t)length) {
            st = error_set(err, ST_INVALID, "standard input holds a NUL: save it as UTF-8");
            break;
        }
        size_t mark = strlen(BYTE_ORDER_MARK);
        if (length > 0)
            buffer_puts(&shell->pending,
                        line + (is_first && !strncmp(line, BYTE_ORDER_MARK, mark) ? mark : 0));
        st = run_pending(shell, length < 0, err);
        shell->is_done |= length < 0;
    }
    free(line);
    return st;
}

static Status converse(Shell *shell, Error *err) {
    TRY(prompt_open(&shell->client, &shell->pending, &shell->prompt, err));
    if (shell->client.http) { /* a wrong address or password shows at once */
        json_t *rows;
        TRY_IN(client_rows(&shell->client, "SELECT 1", &rows, err), err, "--server");
        json_decref(rows);
    }
    printf("Pharos %s. %s", PHAROS_VERSION, help);
    while (!shell->is_done && prompt_read(shell->prompt)) {
        if (!shell->pending.size) shell->scanned = 0;
        TRY(run_pending(shell, false, err));
    }
    return ST_OK;
}

int command_shell(const Arguments *arguments) {
    Shell shell = {0};
    Error err;
    Status st = client_choose_writer(arguments->format, &shell.writer, &err);
    if (!st) st = client_open(arguments, &shell.client, &err);
    if (!st) st = (isatty(STDIN_FILENO) ? converse : read_script)(&shell, &err);
    prompt_close(shell.prompt);
    client_close(&shell.client);
    buffer_free(&shell.pending);
    watch_deliver(&shell.client.watch);
    return command_exit(st, &err);
}
