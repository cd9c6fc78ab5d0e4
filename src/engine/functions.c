/* The scalar functions of Beacon and of DataFusion that the engine lacks. One that the engine has
 * with another meaning is named pharos_*, which the dialect writes in its place. */
#include <math.h>

#include "engine/scalar.h"

/* TEOS-10: the depth at which the standard ocean has this pressure, from the 75-term expression for
 * its enthalpy (Roquet et al. 2015) and gravity that grows with depth. */
static double depth_at(double dbar, double latitude) {
    static const double enthalpy_terms[] = {
        2.8019291329e-10,     -2.1078768810e-9,      -5.988108894465758e-9, -1.664294869986011e-7,
        2.376909655387404e-6, -2.252956605630465e-5, 9.726613854843870e-4};
    const double gravity_gradient = 2.26e-7;
    double enthalpy = 0, sine = sin(latitude * (M_PI / 180));
    for (size_t i = 0; i < COUNT_OF(enthalpy_terms); i++)
        enthalpy = (enthalpy + enthalpy_terms[i]) * (dbar * 1e-4);
    enthalpy *= 1e8;
    double gravity = 9.780327 * (1 + (5.2792e-3 + 2.32e-5 * sine * sine) * sine * sine);
    return 2 * enthalpy /
           (gravity + sqrt(gravity * gravity + 2 * gravity_gradient * gravity * enthalpy));
}

static Status pressure_to_depth(Rows *rows, Error *err) {
    const double *dbar = rows->in[0], *latitude = rows->in[1];
    (void)err;
    FOR_VALID_ROWS(row, rows)((double *)rows->out)[row] = depth_at(dbar[row], latitude[row]);
    return ST_OK;
}

static const ScalarFunction functions[] = {
    {"pressure_to_depth_teos_10",
     DUCKDB_TYPE_DOUBLE,
     {DUCKDB_TYPE_DOUBLE, DUCKDB_TYPE_DOUBLE},
     .run = pressure_to_depth},
};

#define IS_TEXT(x) "typeof(" x ") = 'VARCHAR'"
#define IS_NUMBER(x) "regexp_full_match(typeof(" x "), 'U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*')"

#define TIME_OR(from_number) \
    "CASE WHEN " IS_NUMBER("x") " THEN " from_number " ELSE x::TIMESTAMP END"
#define FROM_SECONDS "system.main.to_timestamp(x::DOUBLE)::TIMESTAMP"
#define OXYGEN_PER(unit)                                                                  \
    "CASE " unit " WHEN 'SDN:P06::UPOX' THEN 1e0 WHEN 'SDN:P06::KGUM' THEN 1.025e0 WHEN " \
    "'SDN:P06::UMLL' THEN 44.6608e0 END"
#define FIRST_CODE "nullif(regexp_extract(s, '\\(([^()]*)\\)', 1), '')"
/* In steps of months, time_bucket would drop the day of the origin. */
#define MONTH_OF_ORIGIN "date_trunc('month', origin::TIMESTAMP)::TIMESTAMP"
#define INTO_MONTH "(origin::TIMESTAMP - " MONTH_OF_ORIGIN ")"
#define SUBSTRING                                                                                \
    "(s, start) AS substring(s, greatest(start, 1) + 0 * start), (s, start, n) AS substring(s, " \
    "greatest(start, 1) + 0 * start, greatest(n + least(start, 1) - 1, 0) + 0 * n)"
#define SUBSTRING_INDEX                                               \
    "(s, d, n) AS CASE WHEN n = 0 OR d = '' THEN '' WHEN n > 0 THEN " \
    "array_to_string(string_split(s, d)[:n], d) "                     \
    "ELSE array_to_string(string_split(s, d)[n:], d) END"

/* X(name, definition). A macro may use those above it. */
// clang-format off
#define MACROS(X) \
    X(beacon_version, "() AS '2.0.0-rc.3'") \
    X(cast_int8_as_char, "(n) AS chr((n::INTEGER + 256) % 256)") \
    X(map_units, "(source, target, v) AS CASE WHEN source <> target THEN v::DOUBLE * " OXYGEN_PER("source") " / " OXYGEN_PER("target") " END") \
    X(map_wod_quality_flag, "(n) AS CASE WHEN n = 0 THEN '1' WHEN n BETWEEN 1 AND 5 THEN '3' WHEN n BETWEEN 6 AND 9 THEN '4' END") \
    X(map_measuring_area_type_feature_type, "(s) AS CASE WHEN contains(s, 'curve') THEN 'trajectory' WHEN contains(s, 'point') THEN 'profile' END") \
    X(map_argo_instrument_l05, "(n) AS 'SDN:L05::130'") \
    X(map_argo_platform_l06, "(n) AS 'SDN:L06::46'") \
    X(map_seadatanet_instrument_l05, "(s) AS 'SDN:L05::' || " FIRST_CODE) \
    X(map_seadatanet_platform_l06, "(s) AS 'SDN:L06::' || " FIRST_CODE) \
    X(map_originator_edmo, "(s) AS regexp_extract_all(s, '\\(([^()]*)\\)', 1)[-1]") \
    X(map_cmems_bigram_l05, "(s) AS 'SDN:L05::' || CASE s WHEN 'BO' THEN 30 WHEN 'CT' THEN 130 WHEN 'SF' THEN 131 WHEN 'XB' THEN 132 WHEN 'TS' THEN 133 WHEN 'ML' THEN 134 WHEN 'TX' THEN 135 END") \
    X(to_date, "(x) AS CASE WHEN " IS_NUMBER("x") " THEN DATE '1970-01-01' + x::INTEGER ELSE x::DATE END") \
    X(to_time, "(x) AS x::TIME") \
    X(pharos_to_timestamp, "(x) AS " TIME_OR(FROM_SECONDS)) \
    X(to_timestamp_seconds, "(x) AS date_trunc('second', " TIME_OR(FROM_SECONDS) ")::TIMESTAMP_S") \
    X(to_timestamp_millis, "(x) AS date_trunc('millisecond', " TIME_OR("epoch_ms(x::BIGINT)") ")::TIMESTAMP_MS") \
    X(to_timestamp_micros, "(x) AS " TIME_OR("make_timestamp(x::BIGINT)")) \
    X(to_timestamp_nanos, "(x) AS CASE WHEN " IS_NUMBER("x") " THEN make_timestamp_ns(x::BIGINT) ELSE x::TIMESTAMP_NS END") \
    X(from_unixtime, "(x) AS to_timestamp_seconds(x)") \
    X(to_unixtime, "(x) AS floor(epoch(pharos_to_timestamp(x)))::BIGINT") \
    X(to_local_time, "(t) AS t::TIMESTAMP") \
    X(date_bin, "(step, t) AS time_bucket(step::INTERVAL, t::TIMESTAMP, TIMESTAMP '1970-01-01'), (step, t, origin) AS time_bucket(step::INTERVAL, t::TIMESTAMP - " INTO_MONTH ", " MONTH_OF_ORIGIN ") + " INTO_MONTH) \
    X(nvl, "(a, b) AS coalesce(a, b)") \
    X(nvl2, "(test, a, b) AS CASE WHEN test IS NOT NULL THEN a ELSE b END") \
    X(nanvl, "(a, b) AS CASE WHEN isnan(a) THEN b ELSE a END") \
    X(iszero, "(x) AS x = 0") \
    X(signum, "(x) AS sign(x)::DOUBLE") \
    X(btrim, "(s) AS trim(s), (s, characters) AS trim(s, characters)") \
    X(initcap, "(s) AS array_to_string(list_transform(regexp_extract_all(s, '[\\pL\\pN]+|[^\\pL\\pN]+'), lambda word: upper(word[1]) || lower(word[2:])), '')") \
    X(find_in_set, "(s, items) AS CASE WHEN s || items IS NOT NULL THEN coalesce(list_position(string_split(items, ','), s), 0) END") \
    X(overlay, "(s, part, start) AS left(s, start - 1) || part || substring(s, start + length(part)), (s, part, start, n) AS left(s, start - 1) || part || substring(s, start + n)") \
    X(substr_index, SUBSTRING_INDEX) \
    X(substring_index, SUBSTRING_INDEX) \
    X(pharos_substr, SUBSTRING) \
    X(pharos_substring, SUBSTRING) \
    X(pharos_to_hex, "(n) AS lower(to_hex(n))") \
    X(pharos_octet_length, "(x) AS CASE WHEN " IS_TEXT("x") " THEN strlen(x::VARCHAR) ELSE octet_length(x::BLOB) END::INTEGER") \
    X(pharos_bytes, "(x) AS CASE WHEN " IS_TEXT("x") " THEN encode(x::VARCHAR) ELSE x::BLOB END") \
    X(pharos_encode, "(x, how) AS CASE how WHEN 'hex' THEN lower(hex(pharos_bytes(x))) WHEN 'base64' THEN rtrim(base64(pharos_bytes(x)), '=') ELSE error('encode takes hex or base64') END") \
    X(pharos_decode, "(x, how) AS CASE how WHEN 'hex' THEN unhex(x::VARCHAR) WHEN 'base64' THEN from_base64(rpad(x::VARCHAR, ((length(x::VARCHAR) + 3) // 4 * 4)::INTEGER, '=')) ELSE error('decode takes hex or base64') END") \
    X(pharos_groups, "(r) AS regexp_replace(r, '\\$(?:\\{(\\d)\\}|(\\d))', '\\\\\\1\\2', 'g')") \
    X(pharos_has_any_case, "(s, pattern) AS regexp_matches(s, pattern, 'i')") \
    X(pharos_lacks_any_case, "(s, pattern) AS NOT regexp_matches(s, pattern, 'i')") \
    X(pharos_group_count, "(pattern) AS length(regexp_extract_all(regexp_replace(pattern, '\\\\.|\\[[^]]*\\]|\\(\\?[^P<]', '_', 'g'), '\\((?:\\?P?<)?'))") \
    X(pharos_first_match, "(s, pattern) AS CASE WHEN regexp_matches(s, pattern) THEN list_transform(range(least(pharos_group_count(pattern), 1), pharos_group_count(pattern) + 1), lambda g: regexp_extract_all(s, pattern, g::INTEGER)[1]) END") \
    X(regexp_match, "(s, pattern) AS pharos_first_match(s, pattern), (s, pattern, flags) AS pharos_first_match(s, '(?' || flags || ')' || pattern)") \
    X(pharos_match_start, "(s, pattern, start, n) AS CASE WHEN length(regexp_extract_all(s[start:], pattern)) < n THEN 0 ELSE start + length(array_to_string(regexp_split_to_array(s[start:], pattern)[:n] || regexp_extract_all(s[start:], pattern)[:n - 1], '')) END") \
    X(regexp_count, "(s, pattern) AS length(regexp_extract_all(s, pattern)), (s, pattern, start) AS length(regexp_extract_all(s[start:], pattern)), (s, pattern, start, flags) AS length(regexp_extract_all(s[start:], '(?' || flags || ')' || pattern))") \
    X(regexp_instr, "(s, pattern) AS pharos_match_start(s, pattern, 1, 1), (s, pattern, start) AS pharos_match_start(s, pattern, start, 1), (s, pattern, start, n) AS pharos_match_start(s, pattern, start, n), (s, pattern, start, n, flags) AS pharos_match_start(s, '(?' || flags || ')' || pattern, start, n)") \
    X(array_element, "(items, i) AS items[i]") \
    X(arrow_typeof, "(x) AS coalesce(MAP {'BOOLEAN': 'Boolean', 'TINYINT': 'Int8', 'SMALLINT': 'Int16', 'INTEGER': 'Int32', 'BIGINT': 'Int64', 'UTINYINT': 'UInt8', 'USMALLINT': 'UInt16', 'UINTEGER': 'UInt32', 'UBIGINT': 'UInt64', 'FLOAT': 'Float32', 'DOUBLE': 'Float64', 'VARCHAR': 'Utf8', 'BLOB': 'Binary', 'DATE': 'Date32', 'TIME': 'Time64(µs)', 'TIMESTAMP_S': 'Timestamp(s)', 'TIMESTAMP_MS': 'Timestamp(ms)', 'TIMESTAMP': 'Timestamp(µs)', 'TIMESTAMP_NS': 'Timestamp(ns)', 'INTERVAL': 'Interval(MonthDayNano)', '\"NULL\"': 'Null'}[typeof(x)], typeof(x))")
// clang-format on

#define AS_NAME(name, definition) #name,
#define AS_STATEMENT(name, definition) "CREATE MACRO memory.main.\"" #name "\"" definition,

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    static const char *const macros[] = {MACROS(AS_STATEMENT)};
    (void)engine;
    for (size_t i = 0; i < COUNT_OF(macros); i++) TRY(connection_run(connection, macros[i], err));
    return scalars_add(connection, functions, COUNT_OF(functions), NULL, NULL, err);
}

const Extension extension_functions = {
    (const char *const[]){MACROS(AS_NAME) "pressure_to_depth_teos_10", NULL}, install};
