using LinearAlgebra, Random

rng = MersenneTwister(1)
totals = zeros(4)
for round in 1:100
    matrices = [rand(rng, 200, 200) for _ in totals]
    Threads.@threads for i in eachindex(totals)
        totals[i] += norm(matrices[i] * matrices[i])
    end
    open(log -> println(log, round), "progress", "a")
    sleep(0.05)
end
write("result", repr(totals))
