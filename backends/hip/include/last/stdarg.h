#pragma once
// The C library's declarations need the types. Device code cannot take variable arguments.
typedef __builtin_va_list va_list;
typedef __builtin_va_list __gnuc_va_list;
#define __GNUC_VA_LIST
