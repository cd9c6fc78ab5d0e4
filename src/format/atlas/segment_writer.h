/* segment_writer.h: putting data.atlas together from what its batches have spilled. */
#pragma once

#include "format/bundle/writer.h"

/* Each note is the suspended records of a batch, its part of the ledger, and the size of that part.
 */
Status atlas_finish(BundleWriter *writer, Error *err);
