// bool cr_trap(Trap* trap, int signal); see ckpt/protocol/tracing.h.
//
// The trap's kind is in RBX, and its six words are in R8, R9 and R12 to R15. R10 holds
// Trap::kMagic, and the tracer clears it. No vector register changes.
//
// A command comes with its arguments where a system call has them. R12 holds the TracerCommand, R13
// the number of the job's call, R14 the job's signal mask, and R15 the address of the work area.
        .text
        .globl cr_trap
        .hidden cr_trap
        .type cr_trap, @function
cr_trap:
        push %rbp
        push %rbx
        push %r12
        push %r13
        push %r14
        push %r15
        mov %rdi, %rbp
        mov %esi, %ebx
        test %esi, %esi
        jz 1f
        lea -1(%rsi), %ecx
        mov $1, %eax
        shl %cl, %rax
        push %rax
        mov $1, %edi            // SIG_UNBLOCK
        mov %rsp, %rsi
        xor %edx, %edx
        mov $8, %r10d
        mov $14, %eax           // SYS_rt_sigprocmask
        syscall
        pop %rax
1:      mov %ebx, %edx
        mov $39, %eax           // SYS_getpid
        syscall
        mov %eax, %edi
        mov $186, %eax          // SYS_gettid
        syscall
        mov %eax, %esi
        mov (%rbp), %rbx
        mov 8(%rbp), %r8
        mov 16(%rbp), %r9
        mov 24(%rbp), %r12
        mov 32(%rbp), %r13
        mov 40(%rbp), %r14
        mov 48(%rbp), %r15
        movabs $0x7061727474706b63, %r10
        mov $234, %eax          // SYS_tgkill
        syscall
        mov %r8, 8(%rbp)
        mov %r9, 16(%rbp)
        mov %r12, 24(%rbp)
        mov %r13, 32(%rbp)
        mov %r14, 40(%rbp)
        mov %r15, 48(%rbp)
        test %r10, %r10
        setz %al
        xor %r10d, %r10d
        pop %r15
        pop %r14
        pop %r13
        pop %r12
        pop %rbx
        pop %rbp
        ret
        .size cr_trap, . - cr_trap

        .section .note.GNU-stack, "", @progbits
