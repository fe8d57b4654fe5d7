// The loader's code as data, for the restart to copy. The build cuts it out of loader.cc's object.
        .section .rodata
        .globl cr_loader_start, cr_loader_end
        .hidden cr_loader_start, cr_loader_end
cr_loader_start:
        .incbin CKPT_LOADER_BINARY
cr_loader_end:

        .section .note.GNU-stack, "", @progbits
