// emulator/hip.h has what the emulator knows of this header.
