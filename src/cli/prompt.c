#include "cli/prompt.h"

#include <histedit.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <wchar.h>

#include "base/library.h"
#include "cli/completion.h"

// clang-format off
#define SYMBOLS(X)                                                                 \
    X(el_init) X(el_end) X(el_set) X(el_get) X(el_gets) X(el_line) X(el_insertstr) \
    X(el_deletestr) X(el_source) X(history_init) X(history_end) X(history)
// clang-format on
LIBRARY_DEFINE(libedit, SYMBOLS)

enum { HISTORY_LENGTH = 1000, MOST_SHOWN = 100 };

struct Prompt {
    Client *client;
    Buffer *pending;
    EditLine *editor;
    History *history;
    Buffer history_file; /* empty without a home */
};

static volatile sig_atomic_t is_interrupted;

static void note_interrupt(int number) {
    (void)number;
    is_interrupted = true;
}

/* Ctrl-C and its kin reach this thread only while it waits for a key. Else the watch takes them. */
static void accept_signals(void) {
    sigset_t none;
    sigemptyset(&none);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt}, NULL);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

static Prompt *prompt_of(EditLine *editor) {
    Prompt *prompt = NULL;
    libedit.el_get(editor, EL_CLIENTDATA, &prompt);
    return prompt;
}

static const char *prompt_text(EditLine *editor) {
    return prompt_of(editor)->pending->size ? "   ...> " : "pharos> ";
}

/* The length of what all the words begin with, in whole characters. */
static size_t common_length(const json_t *words) {
    const char *first = json_string_value(json_array_get(words, 0));
    size_t length = first ? strlen(first) : 0;
    for (size_t i = 1; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        while (length && (strncmp(first, word, length) || (first[length] & 0xC0) == 0x80)) length--;
    }
    return length;
}

static void show_words(const json_t *words) {
    size_t count = json_array_size(words);
    putchar('\n');
    for (size_t i = 0; i < MIN(count, MOST_SHOWN); i++)
        printf("%s  ", json_string_value(json_array_get(words, i)));
    if (count > MOST_SHOWN) printf("and %zu more", count - MOST_SHOWN);
    putchar('\n');
}

static unsigned char complete(EditLine *editor, int key) {
    (void)key;
    Prompt *prompt = prompt_of(editor);
    const LineInfo *line = libedit.el_line(editor);
    Buffer sql = {0}, common = {0};
    buffer_printf(&sql, "%s%.*s", buffer_text(prompt->pending),
                  (int)(line->lastchar - line->buffer), line->buffer);
    if (sql.failed) return CC_ERROR;
    size_t typed, cursor = prompt->pending->size + (size_t)(line->cursor - line->buffer);
    watch_prepare();
    json_t *words = completions_at(prompt->client, buffer_text(&sql), cursor, &typed);
    accept_signals();
    size_t length = common_length(words);
    bool inserts = length > typed || json_array_size(words) == 1;
    if (inserts) {
        const char *start = line->cursor - typed;
        buffer_append(&common, json_string_value(json_array_get(words, 0)), length);
        libedit.el_deletestr(editor, (int)mbsnrtowcs(NULL, &start, typed, 0, NULL));
        libedit.el_insertstr(editor, buffer_text(&common));
    } else if (json_array_size(words)) {
        show_words(words);
    }
    unsigned char next = inserts ? CC_REFRESH : json_array_size(words) ? CC_REDISPLAY : CC_ERROR;
    json_decref(words);
    buffer_free(&common);
    buffer_free(&sql);
    return next;
}

static History *load_history(Prompt *prompt) {
    History *history = libedit.history_init();
    HistEvent event;
    if (!history) return NULL;
    libedit.history(history, &event, H_SETSIZE, HISTORY_LENGTH);
    libedit.history(history, &event, H_SETUNIQUE, 1);
    libedit.history(history, &event, H_LOAD, buffer_text(&prompt->history_file));
    return history;
}

Status prompt_open(Client *client, Buffer *pending, Prompt **out, Error *err) {
    TRY(libedit_load(err));
    Prompt *prompt = *out = calloc(1, sizeof *prompt);
    if (!prompt) return error_nomem(err);
    *prompt = (Prompt){.client = client, .pending = pending};
    const char *home = getenv("HOME");
    if (home) buffer_printf(&prompt->history_file, "%s/.pharos_history", home);
    setlocale(LC_CTYPE, "C.UTF-8"); /* in which SQL is written */
    EditLine *editor = prompt->editor = libedit.el_init("pharos", stdin, stdout, stderr);
    if (!editor || !(prompt->history = load_history(prompt))) return error_nomem(err);
    libedit.el_set(editor, EL_CLIENTDATA, prompt);
    libedit.el_set(editor, EL_PROMPT, prompt_text);
    libedit.el_set(editor, EL_EDITOR, "emacs");
    libedit.el_set(editor, EL_SIGNAL, 1);
    libedit.el_set(editor, EL_HIST, libedit.history, prompt->history);
    libedit.el_set(editor, EL_ADDFN, "complete", "Complete a name or a path", complete);
    libedit.el_set(editor, EL_BIND, "^I", "complete", NULL);
    libedit.el_set(editor, EL_BIND, "^R", "em-inc-search-prev", NULL);
    libedit.el_source(editor, NULL);
    return ST_OK;
}

void prompt_close(Prompt *prompt) {
    if (!prompt) return;
    if (prompt->editor) libedit.el_end(prompt->editor);
    if (prompt->history) libedit.history_end(prompt->history);
    buffer_free(&prompt->history_file);
    free(prompt);
}

bool prompt_read(Prompt *prompt) {
    int count;
    is_interrupted = false;
    accept_signals();
    libedit.el_set(prompt->editor, EL_PREP_TERM, 1); /* or a quick Ctrl-D would be lost */
    const char *line = libedit.el_gets(prompt->editor, &count);
    watch_prepare();
    signal(SIGINT, SIG_DFL);
    if (line && !is_interrupted) {
        buffer_puts(prompt->pending, line);
        return true;
    }
    putchar('\n');
    prompt->pending->size = 0;
    return is_interrupted;
}

static bool may_hold_credential(const char *text) {
    static const char *const signs[] = {"password", "secret", "token", "pwd", "://"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strcasestr(text, signs[i])) return true;
    return false;
}

void prompt_remember(Prompt *prompt, const char *text) {
    HistEvent event;
    libedit.history(prompt->history, &event, H_ENTER, text);
    /* The file is read again, so that other shells keep their lines. */
    History *saved = may_hold_credential(text) ? NULL : load_history(prompt);
    if (!saved) return;
    libedit.history(saved, &event, H_ENTER, text);
    libedit.history(saved, &event, H_SAVE, buffer_text(&prompt->history_file));
    libedit.history_end(saved);
}
