// The loader's machine code as data, for a restart to copy. The build extracts the code from the
// object file of loader.cc.
        .section .rodata
        .globl cr_loader_start, cr_loader_end
        .hidden cr_loader_start, cr_loader_end
cr_loader_start:
        .incbin CKPT_LOADER_BINARY
cr_loader_end:

        .section .note.GNU-stack, "", @progbits
