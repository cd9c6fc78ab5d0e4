/* Lets the program link until these functions are written. Calling one aborts. */
#include <stdlib.h>
#define PENDING(name) __attribute__((weak)) void name(void) { abort(); }
PENDING(browse_crawlers)
PENDING(browse_functions)
PENDING(browse_roles)
PENDING(browse_table_functions)
PENDING(browse_tables)
PENDING(browse_users)
PENDING(crawler_define)
PENDING(crawler_run)
