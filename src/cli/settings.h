/* settings.h: the table of settings as flags and as help. */
#pragma once

enum { FLAG_ROOM = 64 };

/* The field data_dir has the flag --data-dir. */
const char *flag_of(const char *field, char flag[FLAG_ROOM]);
void settings_print_help(void);
