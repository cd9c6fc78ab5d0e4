/* settings.h: the one table of settings. It yields the struct, the environment variables, the
 * command-line flags, --help and docs/settings.md. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* X(kind, field, variable, default, meaning). A TEXT with the default "" is NULL when unset. */
// clang-format off
#define SETTINGS(X) \
    X(TEXT, host, "BEACON_HOST", "127.0.0.1", "Address to listen on") \
    X(NUMBER, port, "BEACON_PORT", "5001", "HTTP port; 0 picks a free one") \
    X(FLAG, flight_sql_enable, "BEACON_FLIGHT_SQL_ENABLE", "true", "Serve Flight SQL") \
    X(TEXT, flight_sql_host, "BEACON_FLIGHT_SQL_HOST", "127.0.0.1", "Address that it listens on") \
    X(NUMBER, flight_sql_port, "BEACON_FLIGHT_SQL_PORT", "32011", "Its port; 0 picks a free one") \
    X(FLAG, flight_sql_allow_anonymous, "BEACON_FLIGHT_SQL_ALLOW_ANONYMOUS", "false", "A Flight SQL call needs no login") \
    X(NUMBER, flight_sql_token_ttl_secs, "BEACON_FLIGHT_SQL_TOKEN_TTL_SECS", "3600", "Life of the token from a handshake") \
    X(NUMBER, flight_sql_statement_ttl_secs, "BEACON_FLIGHT_SQL_STATEMENT_TTL_SECS", "300", "Life of a ticket") \
    X(NUMBER, flight_sql_prepared_statement_ttl_secs, "BEACON_FLIGHT_SQL_PREPARED_STATEMENT_TTL_SECS", "900", "Life of a prepared statement after its last use") \
    X(TEXT, tls_certificate, "PHAROS_TLS_CERTIFICATE", "", "PEM file of the server's certificate chain; HTTP and Flight SQL then speak only TLS") \
    X(TEXT, tls_key, "PHAROS_TLS_KEY", "", "PEM file of its private key") \
    X(TEXT, data_dir, "BEACON_DATA_DIR", "./data", "Folder of the server's datasets and state") \
    X(TEXT, log_level, "BEACON_LOG_LEVEL", "info", "trace, debug, info, warn, error or off") \
    X(NUMBER, worker_threads, "BEACON_WORKER_THREADS", "0", "Threads for queries; 0 is one per processor") \
    X(NUMBER, api_threads, "BEACON_API_THREADS", "4", "Threads that serve connections") \
    X(NUMBER, vm_memory_size, "BEACON_VM_MEMORY_SIZE", "0", "Query memory in MB; the excess spills to disk. 0 is 8192, or half of the machine's if that is less") \
    X(NUMBER, batch_size, "BEACON_BATCH_SIZE", "64000", "Most rows in a result batch") \
    X(TEXT, base_path, "BEACON_BASE_PATH", "", "Prefix of every URL") \
    X(TEXT, web_ui_dir, "BEACON_WEB_UI_DIR", "", "Folder of static files to serve at /admin/ instead of the built-in page") \
    X(FLAG, enable_sys_info, "BEACON_ENABLE_SYS_INFO", "false", "Describe the host in /api/info") \
    X(NUMBER, max_upload_bytes, "BEACON_MAX_UPLOAD_BYTES", "5368709120", "Largest upload; 0 is no limit") \
    X(NUMBER, max_queries, "PHAROS_MAX_QUERIES", "64", "Queries that the server runs at once; others wait their turn") \
    X(NUMBER, query_timeout_secs, "PHAROS_QUERY_TIMEOUT_SECS", "0", "The server cancels a query after this long; 0 is never") \
    X(NUMBER, remote_timeout_secs, "PHAROS_REMOTE_TIMEOUT_SECS", "300", "A query fails when a database or another server has been silent for this long") \
    X(NUMBER, client_idle_secs, "PHAROS_CLIENT_IDLE_SECS", "300", "The server closes a client that neither sends nor reads for this long") \
    X(NUMBER, upload_idle_secs, "PHAROS_UPLOAD_IDLE_SECS", "3600", "The server removes an upload in parts that gets none for this long") \
    X(TEXT, startup_script, "PHAROS_STARTUP_SCRIPT", "", "File of ingestion commands that the server runs at its start") \
    X(NUMBER, ingest_backlog_mb, "PHAROS_INGEST_BACKLOG_MB", "4096", "Size of the ingestion journal at which new rows are refused") \
    X(TEXT, admin_username, "BEACON_ADMIN_USERNAME", "beacon-admin", "Name of the super-user") \
    X(SECRET, admin_password, "BEACON_ADMIN_PASSWORD", "", "The super-user's password; if unset, the first start makes one") \
    X(FLAG, auth_enforce, "BEACON_AUTH_ENFORCE", "false", "Reads need a grant") \
    X(FLAG, auth_anonymous_enabled, "BEACON_AUTH_ANONYMOUS_ENABLED", "true", "A request without credentials reads as the user anonymous") \
    X(SECRET, secrets_key, "BEACON_SECRETS_KEY", "", "Base64 of the 32 bytes that encrypt stored secrets") \
    X(FLAG, enable_sql, "BEACON_ENABLE_SQL", "true", "Accept sql bodies over HTTP") \
    X(TEXT, default_table, "BEACON_DEFAULT_TABLE", "default", "Source of a JSON query without from") \
    X(FLAG, crawler_enable, "BEACON_CRAWLER_ENABLE", "true", "Run crawlers on their schedules") \
    X(NUMBER, crawler_default_interval_secs, "BEACON_CRAWLER_DEFAULT_INTERVAL_SECS", "900", "Period of event_driven crawlers with no schedule") \
    X(FLAG, s3_datasets, "BEACON_S3_DATASETS", "false", "The datasets root is a bucket") \
    X(TEXT, s3_bucket, "BEACON_S3_BUCKET", "", "That bucket's name") \
    X(FLAG, s3_enable_virtual_hosting, "BEACON_S3_ENABLE_VIRTUAL_HOSTING", "false", "Put the bucket in the host name, not the path") \
    X(FLAG, s3_allow_http, "BEACON_S3_ALLOW_HTTP", "true", "Permit an http:// endpoint") \
    X(TEXT, aws_endpoint, "AWS_ENDPOINT", "", "URL of the S3 service") \
    X(TEXT, aws_region, "AWS_REGION", "us-east-1", "Region to sign S3 requests for") \
    X(SECRET, aws_access_key_id, "AWS_ACCESS_KEY_ID", "", "S3 key") \
    X(SECRET, aws_secret_access_key, "AWS_SECRET_ACCESS_KEY", "", "S3 secret") \
    X(SECRET, aws_session_token, "AWS_SESSION_TOKEN", "", "Token of temporary S3 credentials") \
    X(FLAG, aws_skip_signature, "AWS_SKIP_SIGNATURE", "false", "Send S3 requests unsigned") \
    X(TEXT, gcs_endpoint, "GCS_ENDPOINT", "https://storage.googleapis.com", "URL of the S3-compatible interface of GCS") \
    X(SECRET, gcs_access_key_id, "GCS_ACCESS_KEY_ID", "", "GCS HMAC key") \
    X(SECRET, gcs_secret_access_key, "GCS_SECRET_ACCESS_KEY", "", "GCS HMAC secret") \
    X(TEXT, azure_storage_endpoint, "AZURE_STORAGE_ENDPOINT", "", "URL of the Azure account, if not the usual one") \
    X(TEXT, azure_storage_account_name, "AZURE_STORAGE_ACCOUNT_NAME", "", "Azure account") \
    X(SECRET, azure_storage_account_key, "AZURE_STORAGE_ACCOUNT_KEY", "", "Azure shared key") \
    X(FLAG, file_stats_enable, "BEACON_FILE_STATS_ENABLE", "true", "Use and fill the file index") \
    X(NUMBER, file_stats_interval_secs, "BEACON_FILE_STATS_INTERVAL_SECS", "900", "Period of the server's indexing pass") \
    X(FLAG, file_stats_on_startup, "BEACON_FILE_STATS_ON_STARTUP", "false", "Also run a pass at start") \
    X(NUMBER, file_stats_concurrency, "BEACON_FILE_STATS_CONCURRENCY", "0", "Files that a pass reads at once; 0 is a quarter of the processors, at least 2") \
    X(NUMBER, file_stats_batch_files, "BEACON_FILE_STATS_BATCH_FILES", "10000", "Most files that one pass reads") \
    X(TEXT, file_stats_scan_prefix, "BEACON_FILE_STATS_SCAN_PREFIX", "", "A pass covers only this folder") \
    X(FLAG, file_stats_schema_cache, "BEACON_FILE_STATS_SCHEMA_CACHE", "true", "Bind from stored schemas") \
    X(FLAG, netcdf_enable_statistics, "BEACON_NETCDF_ENABLE_STATISTICS", "true", "Keep value ranges of NetCDF files") \
    X(FLAG, hdf5_enable_statistics, "BEACON_HDF5_ENABLE_STATISTICS", "true", "Keep value ranges of HDF5 files") \
    X(FLAG, zarr_enable_statistics, "BEACON_ZARR_ENABLE_STATISTICS", "true", "Keep value ranges of Zarr stores") \
    X(FLAG, netcdf_use_rust_reader, "BEACON_NETCDF_USE_RUST_READER", "true", "Read NetCDF with the built-in reader; false uses netCDF-C") \
    X(FLAG, hdf5_use_rust_reader, "BEACON_HDF5_USE_RUST_READER", "true", "Read HDF5 with the built-in reader; false uses netCDF-C") \
    X(TEXT, cors_allowed_origins, "BEACON_CORS_ALLOWED_ORIGINS", "*", "Origins whose pages may call the server, with commas between") \
    X(TEXT, cors_allowed_methods, "BEACON_CORS_ALLOWED_METHODS", "GET,POST,PUT,DELETE,OPTIONS", "Methods that they may use") \
    X(TEXT, cors_allowed_headers, "BEACON_CORS_ALLOWED_HEADERS", "Content-Type,Authorization", "Headers that they may send") \
    X(TEXT, cors_expose_headers, "BEACON_CORS_EXPOSE_HEADERS", "x-beacon-query-id", "Headers that they may read") \
    X(FLAG, cors_allowed_credentials, "BEACON_CORS_ALLOWED_CREDENTIALS", "false", "They may send the browser's credentials; needs named origins") \
    X(NUMBER, cors_max_age, "BEACON_CORS_MAX_AGE", "3600", "Seconds for which a browser may keep these answers") \
    X(TEXT, api_title, "BEACON_API_TITLE", "Pharos HTTP API", "Title in /openapi.json") \
    X(TEXT, api_description, "BEACON_API_DESCRIPTION", "SQL over scientific files.", "Its description") \
    X(TEXT, api_terms_of_service, "BEACON_API_TERMS_OF_SERVICE", "", "URL of its terms of service") \
    X(TEXT, api_contact_name, "BEACON_API_CONTACT_NAME", "", "Name of its contact") \
    X(TEXT, api_contact_url, "BEACON_API_CONTACT_URL", "", "URL of its contact") \
    X(TEXT, api_contact_email, "BEACON_API_CONTACT_EMAIL", "", "Address of its contact") \
    X(TEXT, api_license_name, "BEACON_API_LICENSE_NAME", "", "Name of its licence") \
    X(TEXT, api_license_url, "BEACON_API_LICENSE_URL", "", "URL of its licence") \
    X(TEXT, api_license_identifier, "BEACON_API_LICENSE_IDENTIFIER", "", "SPDX name of its licence") \
    X(FLAG, enable_pushdown_projection, "BEACON_ENABLE_PUSHDOWN_PROJECTION", "true", "Bind only the variables that a query names; answers are the same either way") \
    X(FLAG, enable_pruning, "PHAROS_ENABLE_PRUNING", "true", "Apply filters inside the scan; answers are the same either way") \
    X(FLAG, enable_reductions, "PHAROS_ENABLE_REDUCTIONS", "true", "Aggregate inside the scan; answers are the same either way")
// clang-format on

#define SETTING_TEXT const char *
#define SETTING_SECRET const char * /* text that has no flag and is never shown */
#define SETTING_NUMBER uint64_t
#define SETTING_FLAG bool
#define SETTING_MEMBER(kind, field, variable, fallback, meaning) SETTING_##kind field;

/* Read once at start and constant after. Text borrows from the environment and the arguments. */
typedef struct {
    SETTINGS(SETTING_MEMBER)
} Settings;

typedef enum { KIND_TEXT, KIND_SECRET, KIND_NUMBER, KIND_FLAG } SettingKind;

typedef struct {
    SettingKind kind;
    size_t offset;
    const char *field, *variable, *fallback, *meaning;
} Setting;

/* Ends with a row that has no field. */
extern const Setting settings_table[];

/* Fills in the defaults, then the environment, then `overrides`: NULL, or for each row of the table
 * its text or NULL. Afterwards worker_threads is never 0. */
Status settings_load_with(const char *const *overrides, Settings *out, Error *err);

static inline Status settings_load(Settings *out, Error *err) {
    return settings_load_with(NULL, out, err);
}

/* Values as settings spell them, and as options and parameters do too. */
Status parse_flag(const char *text, bool *out, Error *err);
Status parse_whole_number(const char *text, uint64_t *out, Error *err);
