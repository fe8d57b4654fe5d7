// The entry point of the injected runtime, where the tracer sends a thread with a command and on a
// stack of the work area. ckpt/protocol/x86_64/trap.S lists the registers.
//
// The tracer puts the job's general registers back. A system call also preserves the vector
// registers, so they are saved here. Commands run only SSE code, which leaves the upper halves of
// wider registers alone.
        .text
        .globl cr_injected_entry
        .hidden cr_injected_entry
        .type cr_injected_entry, @function
cr_injected_entry:
        cld
        xor %ebp, %ebp
        sub $576, %rsp          // 512 bytes for FXSAVE, and then the Trap.
        mov %rsp, %rbx
        fxsave64 (%rbx)
        push %r14               // These ten words are a Command.
        push %r9
        push %r8
        push %r10
        push %rdx
        push %rsi
        push %rdi
        push %r13
        push %r12
        push %r15
        mov %rsp, %rdi
        lea 512(%rbx), %rsi
        call cr_run_command
        fxrstor64 (%rbx)
        lea 512(%rbx), %rdi
        mov $16, %esi           // kTrapSignal
        call cr_trap
        ud2
        .size cr_injected_entry, . - cr_injected_entry

        .section .note.GNU-stack, "", @progbits
