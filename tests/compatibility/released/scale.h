#define SCALED(value) (factor * (value))
