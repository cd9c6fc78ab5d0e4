/* handles.h: what a client names by a random id until it expires. Thread-safe. */
#pragma once

#include "base/settings.h"
#include "server/values.h"

typedef enum { HANDLE_TOKEN, HANDLE_TICKET, HANDLE_PREPARED } HandleKind;

typedef struct Handles Handles;

/* NULL when out of memory. */
Handles *handles_create(const Settings *settings);
/* Accepts NULL. */
void handles_destroy(Handles *handles);

typedef struct {
    HandleKind kind;
    const char *owner; /* NULL only to look up a token */
    char id[UUID_SIZE];
} Handle;

/* Takes the content, which holds about `size` bytes and never changes afterwards. An empty id is
 * filled in. An owner who has too many loses the oldest. */
Status handles_put(Handles *handles, Handle *handle, json_t *content, size_t size, Error *err);
/* The caller releases the content; NULL if there is none or it has expired. Each use gives a
 * prepared statement its whole life again. */
json_t *handles_get(Handles *handles, const Handle *handle, bool removes);
