#pragma once

#include "cli/client.h"

/* Prints the dimensions, variables and grids of the first dataset that the path names. */
Status describe_print(Client *client, const char *path, Error *err);
