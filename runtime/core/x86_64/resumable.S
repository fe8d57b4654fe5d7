// Saves and resumes a thread's place in the runtime. signal_frame.h declares these functions.
        .text

// const Handover* cr_run_resumable(uint64_t* resume_argument, stack_top, entry, argument)
        .globl cr_run_resumable
        .hidden cr_run_resumable
        .type cr_run_resumable, @function
cr_run_resumable:
        .cfi_startproc
        push %rbp
        .cfi_def_cfa_offset 16
        .cfi_offset rbp, -16
        mov %rsp, %rbp
        .cfi_def_cfa_register rbp
        push %rbx
        push %r12
        push %r13
        push %r14
        push %r15
        mov %rbp, (%rdi)
        test %rsi, %rsi
        cmovnz %rsi, %rsp
        and $-16, %rsp
        mov %rcx, %rdi
        call *%rdx
        xor %eax, %eax
1:      lea -40(%rbp), %rsp
        pop %r15
        pop %r14
        pop %r13
        pop %r12
        pop %rbx
        pop %rbp
        .cfi_def_cfa rsp, 8
        ret
        .cfi_endproc
        .size cr_run_resumable, . - cr_run_resumable

// void cr_resume_entry(resume_argument, const Handover*)
        .globl cr_resume_entry
        .hidden cr_resume_entry
        .type cr_resume_entry, @function
cr_resume_entry:
        mov %rdi, %rbp
        mov %rsi, %rax
        jmp 1b
        .size cr_resume_entry, . - cr_resume_entry

// Unwinders recognise a signal frame by exactly these instructions. They first look up the byte
// before them in the unwind tables, and the nop keeps that byte out of any function.
        nop
        .globl cr_return_from_signal
        .hidden cr_return_from_signal
        .type cr_return_from_signal, @function
cr_return_from_signal:
        movq $15, %rax          // SYS_rt_sigreturn
        syscall
        .size cr_return_from_signal, . - cr_return_from_signal

        .section .note.GNU-stack, "", @progbits
