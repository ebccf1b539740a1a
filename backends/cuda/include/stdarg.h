// NVRTC defines va_list itself.
