# runtime/: libckpt.so and libckpt.a.
