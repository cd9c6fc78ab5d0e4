#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/settings.h"
#include "query/output/output.h"

typedef struct {
    const char *name, *letter, *value, *meaning;
    size_t offset; /* in Arguments */
} Option;

typedef struct {
    const char *name, *summary;
    int (*run)(const Arguments *arguments);
    const char *operands[MOST_OPERANDS];
    Option options[5]; /* ends with one that has no name */
} Command;

#define OPTION(field, letter, value, meaning) \
    { #field, letter, value, meaning, offsetof(Arguments, field) }

#define CLIENT_OPTIONS                                                                        \
    OPTION(datasets, NULL, "DIR", "Folder or bucket that paths are relative to (default .)"), \
        OPTION(server, NULL, "URL", "Ask this server instead of reading files here"),         \
        OPTION(user, NULL, "NAME", "Log in to the server; the password is asked for")

/* The first is what `pharos` alone runs. */
static const Command commands[] = {
    {"shell",
     "Type SQL, with history and completion (the default)",
     command_shell,
     {0},
     {CLIENT_OPTIONS,
      OPTION(format, "-f", "NAME", "Output format (default: table on a terminal, or csv)")}},
    {"describe",
     "Show a file's dimensions, variables and grids",
     command_describe,
     {"FILE"},
     {CLIENT_OPTIONS}},
    {"query",
     "Answer one SQL statement, with no server",
     command_query,
     {"SQL"},
     {OPTION(datasets, NULL, "DIR", "Folder or bucket that paths are relative to (default .)"),
      OPTION(format, "-f", "NAME", "Output format (default: by FILE, table on a terminal, or csv)"),
      OPTION(format_options, NULL, "JSON", "The format's own options, as an object"),
      OPTION(output, "-o", "FILE", "Write to this file, which appears whole or not at all")}},
    {"serve",
     "Answer queries over HTTP",
     command_serve,
     {0},
     {OPTION(datasets, NULL, "DIR", "Folder or bucket to serve (default: datasets in data-dir)")}},
    {"convert",
     "Rewrite files as one Atlas or BBF collection",
     command_convert,
     {"GLOB", "OUT"},
     {OPTION(datasets, NULL, "DIR", "Folder or bucket that paths are relative to (default .)"),
      OPTION(to, NULL, "FORMAT", "atlas or bbf"),
      OPTION(replace, NULL, "", "Overwrite OUT if it exists")}},
    {.name = "command",
     "Run an ingestion command on the server that has this data-dir",
     command_command,
     {"COMMAND"}},
    {.name = "helper",
     "Load rows for a server, which starts it (see `run helpers`)",
     command_helper},
    {.name = "settings", "Print the settings as a Markdown table", command_settings},
};

#define PLUS_ONE(...) +1
enum { SETTING_COUNT = SETTINGS(PLUS_ONE) };

int command_exit(Status status, const Error *err) {
    if (status) fprintf(stderr, "pharos: %s\n", err->text);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void print_usage(FILE *out) {
    fprintf(out, "Pharos answers SQL over scientific files where they lie.\n\n");
    for (const Command *command = commands; command < commands + COUNT_OF(commands); command++)
        fprintf(out, "  pharos %-10s%s\n", command->name, command->summary);
    fprintf(out, "\n`pharos COMMAND --help` lists a command's options and the settings.\n");
}

static void print_help(const Command *command) {
    char flag[FLAG_ROOM];
    printf("Usage: pharos %s [OPTION]...", command->name);
    for (size_t i = 0; i < MOST_OPERANDS && command->operands[i]; i++)
        printf(" %s", command->operands[i]);
    printf("\n%s.\n\nOptions:\n", command->summary);
    for (const Option *option = command->options; option->name; option++)
        printf("  %s%s%s %s\n      %s\n", option->letter ? option->letter : "",
               option->letter ? ", " : "", flag_of(option->name, flag), option->value,
               option->meaning);
    if (command->run == command_query) {
        printf("\nFormats:\n ");
        for (const Writer *writer = writers; writer->write; writer++)
            printf(" %s", writer->names[0]);
        printf("\n");
    }
    settings_print_help();
}

typedef struct {
    const Command *command;
    char **words; /* those still to be read */
    Arguments arguments;
    const char *overrides[SETTING_COUNT];
    bool wants_help;
} Parser;

/* SQL may begin with "-- a comment", which is no option. */
static bool is_option(const char *word) {
    size_t name_length = strcspn(word, "=");
    return word[0] == '-' && isalpha((unsigned char)word[word[1] == '-' ? 2 : 1]) &&
           strcspn(word, " \t\r\n") >= name_length;
}

/* Where the value of the option with this name goes; NULL if there is none. */
static const char **find_option(Parser *parser, const char *name, bool *is_switch) {
    char flag[FLAG_ROOM];
    for (const Option *option = parser->command->options; option->name; option++) {
        *is_switch = !*option->value;
        if (!strcmp(name, flag_of(option->name, flag)) ||
            (option->letter && !strcmp(name, option->letter)))
            return (const char **)((char *)&parser->arguments + option->offset);
    }
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const Setting *setting = &settings_table[i];
        if (setting->kind == KIND_SECRET || strcmp(name, flag_of(setting->field, flag))) continue;
        *is_switch = setting->kind == KIND_FLAG;
        return &parser->overrides[i];
    }
    return NULL;
}

static Status parse_option(Parser *parser, const char *word, Error *err) {
    char name[FLAG_ROOM];
    size_t length = strcspn(word, "=");
    snprintf(name, sizeof name, "%.*s", (int)length, word);
    if (!strcmp(name, "--help") || !strcmp(name, "-h")) {
        parser->wants_help = true;
        return ST_OK;
    }
    bool is_switch = false;
    const char **value = find_option(parser, name, &is_switch);
    if (!value)
        return error_set(err, ST_INVALID, "unknown option %s; see pharos %s --help", name,
                         parser->command->name);
    if (!word[length] && !is_switch && !*parser->words)
        return error_set(err, ST_INVALID, "%s needs a value", name);
    *value = word[length] ? word + length + 1 : is_switch ? "true" : *parser->words++;
    return ST_OK;
}

static Status parse_words(Parser *parser, Error *err) {
    const Command *command = parser->command;
    size_t count = 0;
    for (bool takes_options = true; *parser->words && !parser->wants_help;) {
        const char *word = *parser->words++;
        if (takes_options && !strcmp(word, "--"))
            takes_options = false;
        else if (takes_options && is_option(word))
            TRY(parse_option(parser, word, err));
        else if (count < MOST_OPERANDS && command->operands[count])
            parser->arguments.operands[count++] = word;
        else
            return error_set(err, ST_INVALID, "unexpected argument '%s'; see pharos %s --help",
                             word, command->name);
    }
    if (count < MOST_OPERANDS && command->operands[count] && !parser->wants_help)
        return error_set(err, ST_INVALID, "%s is missing; see pharos %s --help",
                         command->operands[count], command->name);
    return ST_OK;
}

static Status set_log_level(const char *name, Error *err) {
    static const char *const names[] = {"trace", "debug", "info", "warn", "error", "off"};
    for (size_t level = 0; level < COUNT_OF(names); level++) {
        if (strcasecmp(name, names[level])) continue;
        log_set_level((LogLevel)level);
        return ST_OK;
    }
    return error_set(err, ST_INVALID, "BEACON_LOG_LEVEL: '%s' is not a level", name);
}

static int run(const Command *command, char **words) {
    Parser parser = {.command = command, .words = words};
    Error err;
    Status st = parse_words(&parser, &err);
    if (parser.wants_help) {
        print_help(command);
        return EXIT_SUCCESS;
    }
    if (!st) st = settings_load_with(parser.overrides, &parser.arguments.settings, &err);
    if (!st) st = set_log_level(parser.arguments.settings.log_level, &err);
    return st ? command_exit(st, &err) : command->run(&parser.arguments);
}

int main(int count, char **words) {
    signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails, as on a full disk */
    const char *first = count > 1 ? words[1] : "";
    for (const Command *command = commands; command < commands + COUNT_OF(commands); command++)
        if (!strcmp(first, command->name)) return run(command, words + 2);
    if (!strcmp(first, "--version")) {
        printf("pharos %s\n", PHAROS_VERSION);
        return EXIT_SUCCESS;
    }
    bool is_asked = !strcmp(first, "--help") || !strcmp(first, "-h") || !strcmp(first, "help");
    if (!is_asked && (count < 2 || is_option(first))) return run(commands, words + 1);
    if (!is_asked) fprintf(stderr, "pharos: unknown command '%s'\n\n", first);
    print_usage(is_asked ? stdout : stderr);
    return is_asked ? EXIT_SUCCESS : EXIT_FAILURE;
}
