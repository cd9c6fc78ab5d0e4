/* command.h: the subcommands. Each is a file, and a row of the table in main.c. */
#pragma once

#include "base/settings.h"

enum { MOST_OPERANDS = 2 };

/* A command gets as many operands as its row names. Options that were not given are NULL. */
typedef struct {
    Settings settings;
    const char *datasets, *format, *format_options, *output, *to, *replace, *server, *user;
    const char *operands[MOST_OPERANDS];
} Arguments;

/* Each returns the exit status. */
int command_query(const Arguments *arguments);
int command_shell(const Arguments *arguments);
int command_describe(const Arguments *arguments);
int command_serve(const Arguments *arguments);
int command_convert(const Arguments *arguments);
int command_command(const Arguments *arguments);
int command_helper(const Arguments *arguments);
int command_settings(const Arguments *arguments);

/* Prints the message of a failure, and gives the exit status for either outcome. */
int command_exit(Status status, const Error *err);
