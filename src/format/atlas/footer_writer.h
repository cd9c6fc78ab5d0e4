/* footer_writer.h: the end of data.atlas, which lists its schemas, segments and datasets. */
#pragma once

#include "format/bundle/writer.h"

/* Each dataset's extra bytes are the type tags of its arrays. */
Status atlas_write_footer(BundleWriter *writer, WriterColumn *const *columns, Error *err);
