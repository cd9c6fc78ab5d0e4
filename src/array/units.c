#include "array/units.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <udunits2.h>

#include "base/library.h"

// clang-format off
#define SYMBOLS(X) \
    X(ut_set_error_message_handler) X(ut_ignore) X(ut_read_xml) X(ut_parse) X(ut_free) \
    X(ut_get_converter) X(cv_convert_doubles) X(cv_free)
// clang-format on
LIBRARY_DEFINE(udunits, SYMBOLS)

enum { MAX_UNIT_LENGTH = 255 };

#define PRACTICAL_SALINITY "1e-3"

/* Ocean spellings that UDUNITS lacks or takes for something else: to it, "degrees C" is an angle
 * times a coulomb and "ppt" is parts per trillion. Matched in any case, without ' ', '_' and '.'.
 */
static const struct {
    const char *meaning, *spellings;
} aliases[] = {
    {"degC", "|degc|°c|ºc|degreec|degreesc|celsius|degcelsius|degreecelsius|degreescelsius|"
             "celsiusdegree|celsiusdegrees|degreescentigrade|"},
    {"K", "|degk|°k|degreek|degreesk|kelvin|kelvins|degreekelvin|degreeskelvin|"},
    {"degF", "|degf|°f|degreef|degreesf|degreefahrenheit|degreesfahrenheit|"},
    {"dbar", "|dbar|dbars|decibar|decibars|decibar=10000pascals|"},
    {PRACTICAL_SALINITY, "|psu|pss|pss78|pss-78|ppt|‰|"
                         "practicalsalinityunit|practicalsalinityunits|"},
    {"S/m", "|mho/m|mhos/m|mho/meter|"},
};

/* These clash with other units in another case. */
static const char *const exact_aliases[][2] = {{"C", "degC"}, {"db", "dbar"}, {"mb", "mbar"}};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards UDUNITS' parser and `database` */
static ut_system *database;

typedef struct {
    char text[MAX_UNIT_LENGTH + 1];
} Spelling;

static const char *alias_of(const char *unit) {
    for (size_t i = 0; i < COUNT_OF(exact_aliases); i++)
        if (!strcmp(unit, exact_aliases[i][0])) return exact_aliases[i][1];
    char *end;
    double number = strtod(unit, &end);
    if (!*end && end != unit) return number == 1 ? "1" : number == 1e-3 ? PRACTICAL_SALINITY : NULL;
    char key[MAX_UNIT_LENGTH + 3] = "|";
    size_t length = 1;
    for (; *unit; unit++)
        if (!strchr(" _.", *unit)) key[length++] = (char)tolower((unsigned char)*unit);
    key[length] = '|';
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strstr(aliases[i].spellings, key)) return aliases[i].meaning;
    return NULL;
}

/* False if the unit is too long to be one. */
static bool respell(const char *unit, Spelling *out) {
    while (isspace((unsigned char)*unit)) unit++;
    size_t length = strlen(unit);
    while (length && isspace((unsigned char)unit[length - 1])) length--;
    if (length > MAX_UNIT_LENGTH) return false;
    *(char *)mempcpy(out->text, unit, length) = '\0';
    const char *alias = alias_of(out->text);
    if (alias) memcpy(out->text, alias, strlen(alias) + 1);
    return true;
}

/* CF has given practical salinity both "1e-3" and "1", for the same numbers. */
static bool are_synonyms(const char *a, const char *b) {
    return !strcmp(a, b) || (!strcmp(a, PRACTICAL_SALINITY) && !strcmp(b, "1")) ||
           (!strcmp(a, "1") && !strcmp(b, PRACTICAL_SALINITY));
}

/* UDUNITS looks beside its library too, but loses its way in a path such as lib/./, as conda's are.
 */
static bool find_database(char path[PATH_MAX]) {
    return !getenv("UDUNITS2_XML_PATH") &&
           library_find_beside((void *)udunits.ut_read_xml, "../share/udunits/udunits2.xml", path);
}

static Status open_database(Error *err) {
    if (database) return ST_OK;
    TRY(udunits_load(err));
    udunits.ut_set_error_message_handler(udunits.ut_ignore);
    char path[PATH_MAX];
    if ((database = udunits.ut_read_xml(find_database(path) ? path : NULL))) return ST_OK;
    return error_set(err, ST_IO, "cannot read the UDUNITS database; set UDUNITS2_XML_PATH");
}

static Status look_up(const char *from, const char *to, cv_converter **out, Error *err) {
    TRY(open_database(err));
    ut_unit *source = *from ? udunits.ut_parse(database, from, UT_UTF8) : NULL;
    ut_unit *target = *to ? udunits.ut_parse(database, to, UT_UTF8) : NULL;
    *out = source && target ? udunits.ut_get_converter(source, target) : NULL;
    Status st = ST_OK;
    if (!source || !target)
        st = error_set(err, ST_INVALID, "unknown unit '%s'", source ? to : from);
    else if (!*out)
        st = error_set(err, ST_INVALID, "'%s' and '%s' measure different things", from, to);
    udunits.ut_free(source);
    udunits.ut_free(target);
    return st;
}

Status unit_converter_create(const char *from, const char *to, UnitConverter *out, Error *err) {
    Spelling source, target;
    *out = (UnitConverter){0};
    if (!respell(from, &source) || !respell(to, &target))
        return error_set(err, ST_INVALID, "a unit has more than %d bytes", MAX_UNIT_LENGTH);
    if (are_synonyms(source.text, target.text)) return ST_OK;
    pthread_mutex_lock(&lock);
    Status st = look_up(source.text, target.text, &out->formula, err);
    pthread_mutex_unlock(&lock);
    return st;
}

void unit_converter_apply(UnitConverter converter, const double *in, size_t count, double *out) {
    if (converter.formula)
        udunits.cv_convert_doubles(converter.formula, in, count, out);
    else
        memmove(out, in, count * sizeof *out);
}

void unit_converter_destroy(UnitConverter converter) {
    if (converter.formula) udunits.cv_free(converter.formula);
}

Status units_need_conversion(const char *a, const char *b, bool *out, Error *err) {
    UnitConverter converter;
    *out = false;
    Status st = unit_converter_create(a, b, &converter, err);
    if (st) return st == ST_INVALID ? ST_OK : st;
    double images[2];
    unit_converter_apply(converter, (double[]){0, 1}, 2, images);
    unit_converter_destroy(converter);
    /* UDUNITS also converts a unit to its reciprocal, which is another quantity. */
    *out = isfinite(images[0]) && (fabs(images[0]) > 1e-9 || fabs(images[1] - 1) > 1e-9);
    return ST_OK;
}
