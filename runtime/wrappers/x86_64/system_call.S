// The entry point of the syscall() wrapper. A call that returns on another stack, or twice on one
// stack, must not be made from a C function's frame, so it is made here. All other calls go to
// cr_wrapped_syscall().
#include <sys/syscall.h>

#ifndef SYS_clone3
#define SYS_clone3 435
#endif

        .text
        .weak syscall
        .type syscall, @function
syscall:
        .cfi_startproc
        cmp $SYS_clone, %edi
        je 1f
        cmp $SYS_clone3, %edi
        je 1f
        cmp $SYS_vfork, %edi
        je 1f
        cmp $SYS_rt_sigreturn, %edi
        jne cr_wrapped_syscall
1:      mov %rdi, %rax
        mov %rsi, %rdi
        mov %rdx, %rsi
        mov %rcx, %rdx
        mov %r8, %r10
        mov %r9, %r8
        mov 8(%rsp), %r9
        syscall
        mov %rax, %rdi
        test %rax, %rax
        js cr_libc_result
        ret
        .cfi_endproc
        .size syscall, . - syscall

        .section .note.GNU-stack, "", @progbits
