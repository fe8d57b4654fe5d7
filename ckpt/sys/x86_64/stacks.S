// The ways in which ckpt changes stacks. Declared in ckpt/sys/task.h.
        .text

// long cr_clone(flags, stack_top, entry, argument, int* tid)
        .globl cr_clone
        .hidden cr_clone
        .type cr_clone, @function
cr_clone:
        .cfi_startproc
        and $-16, %rsi
        sub $16, %rsi
        mov %rdx, (%rsi)
        mov %rcx, 8(%rsi)
        mov %r8, %rdx
        mov %r8, %r10
        mov $56, %eax           // SYS_clone
        syscall
        test %rax, %rax
        jz 1f
        ret
1:      .cfi_undefined rip
        xor %ebp, %ebp
        pop %rax
        pop %rdi
        call *%rax
        mov %eax, %edi
        mov $60, %eax           // SYS_exit
        syscall
        ud2
        .cfi_endproc
        .size cr_clone, . - cr_clone

// long cr_clone3(arguments, size, entry, argument)
        .globl cr_clone3
        .hidden cr_clone3
        .type cr_clone3, @function
cr_clone3:
        .cfi_startproc
        mov %rcx, %r8
        mov $435, %eax          // SYS_clone3
        syscall
        test %rax, %rax
        jz 1f
        ret
1:      .cfi_undefined rip
        xor %ebp, %ebp
        mov %r8, %rdi
        call *%rdx
        ud2
        .cfi_endproc
        .size cr_clone3, . - cr_clone3

// void cr_call_on_stack(stack_top, entry, argument)
        .globl cr_call_on_stack
        .hidden cr_call_on_stack
        .type cr_call_on_stack, @function
cr_call_on_stack:
        .cfi_startproc
        push %rbp
        .cfi_def_cfa_offset 16
        .cfi_offset rbp, -16
        mov %rsp, %rbp
        .cfi_def_cfa_register rbp
        and $-16, %rdi
        mov %rdi, %rsp
        mov %rdx, %rdi
        call *%rsi
        leave
        .cfi_def_cfa rsp, 8
        ret
        .cfi_endproc
        .size cr_call_on_stack, . - cr_call_on_stack

        .section .note.GNU-stack, "", @progbits
