/* pharos settings, whose output is the table in docs/settings.md. */
#include "cli/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"

const char *flag_of(const char *field, char flag[FLAG_ROOM]) {
    snprintf(flag, FLAG_ROOM, "--%s", field);
    for (char *at = flag; (at = strchr(at, '_'));) *at = '-';
    return flag;
}

void settings_print_help(void) {
    static const char *const values[] = {
        [KIND_TEXT] = " TEXT", [KIND_NUMBER] = " N", [KIND_FLAG] = "[=false]"};
    char flag[FLAG_ROOM];
    printf("\nSettings, as flags or environment variables:\n");
    for (const Setting *setting = settings_table; setting->field; setting++) {
        printf("  ");
        if (setting->kind != KIND_SECRET)
            printf("%s%s, ", flag_of(setting->field, flag), values[setting->kind]);
        printf("%s=%s\n      %s\n", setting->variable, setting->fallback, setting->meaning);
    }
}

static void print_code_cell(const char *text) {
    printf(*text ? " `%s` |" : "%s |", text);
}

int command_settings(const Arguments *arguments) {
    (void)arguments;
    char flag[FLAG_ROOM];
    printf("| Variable | Flag | Default | Meaning |\n|---|---|---|---|\n");
    for (const Setting *setting = settings_table; setting->field; setting++) {
        printf("|");
        print_code_cell(setting->variable);
        print_code_cell(setting->kind == KIND_SECRET ? "" : flag_of(setting->field, flag));
        print_code_cell(setting->fallback);
        printf(" %s |\n", setting->meaning);
    }
    return EXIT_SUCCESS;
}
