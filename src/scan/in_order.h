/* in_order.h: whether a scan gives its rows in the order of some coordinates, and so needs no sort.
 */
#pragma once

#include "scan/scan.h"

/* Reads the options' keys. ST_UNSUPPORTED unless the rows come in their order, and are so many that
 * it pays to know. */
Status scan_check_order(const ScanOptions *options, Error *err);
