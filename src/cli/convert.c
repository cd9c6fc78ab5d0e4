/* pharos convert */
#include <inttypes.h>
#include <stdio.h>

#include "cli/command.h"
#include "cli/watch.h"
#include "convert/convert.h"
#include "query/query.h"

static void cancel(void *context) {
    ((Conversion *)context)->access->cancelled = true;
}

static double progress(void *context) {
    return convert_fraction(((Conversion *)context)->progress);
}

static Status convert(Conversion *conversion, Lake *lake, const char *pattern, Watch *watch,
                      Error *err) {
    Query *query;
    TRY(query_create(lake, &(Caller){.kind = CALLER_LOCAL}, &query, err));
    conversion->access = query_access(query);
    conversion->temporary = lake_temporary(lake);
    Status st = watch_start(watch, err);
    if (!st) {
        st = convert_files(conversion, NULL, pattern, err);
        watch_stop(watch);
    }
    query_close(query);
    return st == ST_EXISTS
               ? error_set(err, st, "%s exists already; --replace overwrites it", conversion->path)
               : st;
}

int command_convert(const Arguments *arguments) {
    Conversion conversion = {.packer = arguments->to ? packer_named(arguments->to) : NULL,
                             .path = arguments->operands[1],
                             .settings = &arguments->settings,
                             .progress = &(ConvertProgress){0}};
    Error err;
    if (!conversion.packer)
        return command_exit(error_set(&err, ST_INVALID, "--to must be atlas or bbf"), &err);
    if (arguments->replace && parse_flag(arguments->replace, &conversion.replace, &err))
        return command_exit(error_wrap(&err, ST_INVALID, "--replace"), &err);
    watch_prepare();
    Watch watch = {.cancel = cancel, .progress = progress, .context = &conversion};
    LakeOptions options = {.settings = &arguments->settings,
                           .datasets = arguments->datasets ? arguments->datasets : "."};
    Lake *lake;
    Status st = lake_open(&options, &lake, &err);
    if (!st) {
        st = convert(&conversion, lake, arguments->operands[0], &watch, &err);
        lake_close(lake);
    }
    watch_deliver(&watch);
    uint64_t count = conversion.progress->datasets;
    if (!st)
        printf("Wrote %" PRIu64 " dataset%s to %s\n", count, count == 1 ? "" : "s",
               conversion.path);
    return command_exit(st, &err);
}
