// The injected runtime's ELF file as data, for the tracer to copy; see cmake/Injected.cmake.
        .section .rodata
        .balign 16
        .globl cr_injected_start, cr_injected_end
        .hidden cr_injected_start, cr_injected_end
cr_injected_start:
        .incbin CKPT_INJECTED_BINARY
cr_injected_end:

        .section .note.GNU-stack, "", @progbits
