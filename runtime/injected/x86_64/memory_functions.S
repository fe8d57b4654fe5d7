// memcpy(), memmove() and memset() for the injected runtime, which has no libc. They use no vector
// register.
        .text
        .globl memcpy, memmove, memset, __memcpy_chk, __memmove_chk, __memset_chk
        .hidden memcpy, memmove, memset, __memcpy_chk, __memmove_chk, __memset_chk

memmove:
__memmove_chk:
        mov %rdi, %rax
        sub %rsi, %rax
        cmp %rdx, %rax
        jae memcpy              // The target does not begin inside the source.
1:      cmp $8, %rdx
        jb 2f
        sub $8, %rdx
        mov (%rsi,%rdx), %rax
        mov %rax, (%rdi,%rdx)
        jmp 1b
2:      sub $1, %rdx
        jb 3f
        mov (%rsi,%rdx), %al
        mov %al, (%rdi,%rdx)
        jmp 2b
3:      mov %rdi, %rax
        ret

memcpy:
__memcpy_chk:
        mov %rdi, %rax
        mov %rdx, %rcx
        rep movsb
        ret

memset:
__memset_chk:
        mov %rdi, %r8
        mov %esi, %eax
        mov %rdx, %rcx
        rep stosb
        mov %r8, %rax
        ret

        .section .note.GNU-stack, "", @progbits
