/* replace.h: our own copies of the engine's functions, which the loader prefers to those of the
 * libraries. They are all C++, so they go by their mangled names. */
#pragma once

#define REPLACES(symbol) __asm__(symbol) __attribute__((visibility("default")))
