#include "remote/remote.h"

#include "engine/tree.h"
#include "remote/database.h"

RemoteOpen *remote_opener(const char *kind) {
    static const struct {
        const char *names;
        RemoteOpen *open;
    } kinds[] = {
        {"REMOTE", flight_open},
        {"POSTGRES POSTGRESQL", postgres_open},
        {"MYSQL MARIADB", mysql_open},
        {"ODBC", odbc_open},
        {NULL, NULL},
    };
    size_t i = 0;
    while (kinds[i].names && !words_have(kinds[i].names, kind)) i++;
    return kinds[i].open;
}
