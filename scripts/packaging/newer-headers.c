// From version 2.38 on, glibc's headers rename these functions, because C23 lets them read numbers
// such as 0b101. C code that was compiled with those headers gets the old functions instead.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define RENAMED(type, name) \
    type __isoc23_##name(const char* text, char** end, int base) { return name(text, end, base); }

RENAMED(long, strtol)
RENAMED(long long, strtoll)
RENAMED(unsigned long, strtoul)
RENAMED(unsigned long long, strtoull)

int __isoc23_sscanf(const char* text, const char* format, ...) {
    va_list fields;
    va_start(fields, format);
    int count = vsscanf(text, format, fields);
    va_end(fields);
    return count;
}
