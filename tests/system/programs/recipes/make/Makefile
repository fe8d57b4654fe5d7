parts := $(addsuffix .sum,$(shell seq 10 69))
result: $(parts) ; cat $^ >$@
%.sum: ; seq $*000 | sort -r | cksum >$@ && sleep 0.3 && echo $* >>progress
