/* prompt.h: lines from a terminal, with editing, history and completion. */
#pragma once

#include "cli/client.h"

typedef struct Prompt Prompt;

/* Borrows the client, and the lines of the statement so far. */
Status prompt_open(Client *client, Buffer *pending, Prompt **out, Error *err);
/* Accepts NULL. */
void prompt_close(Prompt *prompt);
/* Appends a line to the pending ones, or on Ctrl-C drops them. False at the end of the input. */
bool prompt_read(Prompt *prompt);
/* Adds to the history, and unless it may hold a credential to the history's file. */
void prompt_remember(Prompt *prompt, const char *text);
