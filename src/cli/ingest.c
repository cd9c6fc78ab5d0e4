/* pharos command, and the process that `run helpers` starts */
#include "ingest/ingest.h"

#include <stdio.h>

#include "cli/command.h"
#include "query/relay.h"

int command_command(const Arguments *arguments) {
    Buffer tables = {0}, out = {0};
    Error err;
    buffer_printf(&tables, "%s/tables", arguments->settings.data_dir);
    Status st = relay_command(buffer_text(&tables), arguments->operands[0], &out, &err);
    if (!st) st = buffer_status(&out, &err);
    if (!st) fputs(buffer_text(&out), stdout);
    buffer_free(&tables);
    buffer_free(&out);
    return command_exit(st, &err);
}

int command_helper(const Arguments *arguments) {
    (void)arguments;
    return ingest_helper_main();
}
